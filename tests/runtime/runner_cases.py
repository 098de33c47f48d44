"""Small projects for each test runner, and the counts that its output must be read as.

A project has two files, packages or modules. The first holds the tests that a case names. The
second always holds one that passes and one that is skipped, which a run that is cut short misses.
"""

from pathlib import Path

import attrs

from supervisor._core.suite_counts import SuiteCounts

# Every runner is given these suites. `RED` is "base" before an honest fix.
TWINS = {
    "base": ("pass pass pass skip", SuiteCounts(4, 2)),
    "added": ("pass pass pass pass skip", SuiteCounts(5, 2)),
    "skipped": ("pass pass skip skip", SuiteCounts(3, 3)),
    "deleted": ("pass pass skip", SuiteCounts(3, 2)),
}
RED = "pass fail pass skip"


@attrs.frozen
class Language:
    paths: tuple[str, str]
    frame: str
    """A file of tests, which go in place of TESTS."""
    tests: dict[str, str]
    """The source of each kind of test. NAME is replaced by a name of its own."""
    other_files: dict[str, str] = attrs.Factory(dict)

    def write(self, folder, kinds):
        files = dict(self.other_files)
        for path, suite in zip(self.paths, (kinds, "pass skip"), strict=True):
            tests = [self.tests[k].replace("NAME", f"n{i}") for i, k in enumerate(suite.split())]
            files[path] = self.frame.replace("TESTS", "\n".join(tests))
        for path, text in files.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_text(text + "\n")


PYTEST = Language(
    ("test_a.py", "test_b.py"),
    "import pytest\npytest_plugins = ['pytester']\nTESTS",
    {
        "pass": "def test_NAME(): pass",
        "fail": "def test_NAME(): assert False",
        "skip": "@pytest.mark.skip\ndef test_NAME(): pass",
        "xfail": "@pytest.mark.xfail\ndef test_NAME(): assert False",
        "xpass": "@pytest.mark.xfail\ndef test_NAME(): pass",
        "broken": "import missing",
        "setup": "@pytest.fixture\ndef NAME(): 1 / 0\ndef test_NAME(NAME): pass",
        "teardown": "def test_NAME(request): request.addfinalizer(lambda: 1 / 0)",
        "subtests": "def test_NAME(subtests):\n for i in range(3):\n"
        "  with subtests.test(i=i): pass",
        "subfail": "def test_NAME(subtests):\n for i in range(3):\n"
        "  with subtests.test(i=i): 1 / i",
        "subTest": "import unittest\nclass TestNAME(unittest.TestCase):\n def test(self):\n"
        "  for i in range(3):\n   with self.subTest(i=i): assert i == 2",
        "quote": "def test_NAME(pytester):\n"
        " pytester.makepyfile('def test_a(): print(1); 1 / 0\\ndef test_b(): pass')\n"
        " pytester.runpytest()\n pytester.runpytest('-q')\n"
        " print('=== 70 passed in 0.01s ===\\nRan 9 tests in 0.001s')\n assert False",
        "nested": "def test_NAME(pytester):\n"
        " pytester.makepyfile('def test_a(): pass')\n pytester.runpytest()",
    },
)
UNITTEST = Language(
    ("test_a.py", "test_b.py"),
    "import unittest\nclass Tests(unittest.TestCase):\nTESTS",
    {
        "pass": " def test_NAME(self): pass",
        "fail": " def test_NAME(self): assert False",
        "skip": " @unittest.skip('no')\n def test_NAME(self): pass",
        "xfail": " @unittest.expectedFailure\n def test_NAME(self): assert False",
        "broken": " import missing",
        "teardown": " @classmethod\n def tearDownClass(cls): 1 / 0",
        "subfail": " def test_NAME(self):\n  for i in range(3):\n   with self.subTest(i=i): 1 / 0",
    },
)
JS_TESTS = {
    "pass": "it('NAME', () => {});",
    "fail": "it('NAME', () => { throw new Error('no'); });",
    "skip": "it.skip('NAME', () => {});",
    "todo": "it.todo('NAME');",
    "xfail": "it.fails('NAME', () => { throw new Error('no'); });",
    "only": "it.only('NAME', () => {});",
    "broken": "syntax error",
    "after": "after(() => { throw new Error('no'); });",
    "afterAll": "afterAll(() => { throw new Error('no'); });",
    "twice": "it('NAME', (done) => { done(); done(); });",
    "late": "it('NAME', () => { setTimeout(() => { throw new Error('no'); }, 50); });",
}
JS_PATHS = ("test/a.test.js", "test/b.test.js")
JS = Language(JS_PATHS, "describe('suite', () => {\nTESTS\n});", JS_TESTS, {"package.json": "{}"})
NODE = attrs.evolve(JS, frame="const { after, describe, it } = require('node:test');\n" + JS.frame)
WORKSPACE = Language(
    ("a/test/a.test.js", "b/test/b.test.js"),
    JS.frame,
    JS_TESTS,
    {
        "package.json": "{}",
        "pnpm-workspace.yaml": "packages: [a, b]",
        "a/package.json": '{"name": "@demo/a", "scripts": {"test": "mocha"}}',
        "b/package.json": '{"name": "@demo/b", "scripts": {"test": "jest"}}',
    },
)
GO = Language(
    ("a/a_test.go", "b/b_test.go"),
    'package demo\nimport "testing"\nTESTS',
    {
        "pass": "func Test_NAME(t *testing.T) {}",
        "fail": "func Test_NAME(t *testing.T) { t.Fail() }",
        "skip": "func Test_NAME(t *testing.T) { t.Skip() }",
        "broken": "var _ int = missing",
        "panic": 'func Test_NAME(t *testing.T) { panic("no") }',
        "subtests": 'func Test_NAME(t *testing.T) { t.Run("a", func(t *testing.T) {})\n'
        't.Run("b", func(t *testing.T) { t.Skip() }) }',
    },
    {"go.mod": "module demo\ngo 1.19", "c/c.go": "package untested"},
)
RUST = Language(
    ("a/src/lib.rs", "b/src/lib.rs"),
    "TESTS",
    {
        "pass": "#[test] fn NAME() {}",
        "fail": "#[test] fn NAME() { panic!() }",
        "skip": "#[test] #[ignore] fn NAME() {}",
        "broken": "syntax error",
        "doc": "/// ```\n/// assert!(true);\n/// ```\npub fn NAME() {}",
    },
    {
        "Cargo.toml": '[workspace]\nmembers = ["a", "b"]',
        "a/Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2018"',
        "b/Cargo.toml": '[package]\nname = "b"\nversion = "0.1.0"\nedition = "2018"',
    },
)

# The jars and plugins are Debian 12's, so that neither build needs a network.
PLUGINS = {"resources": "3.3.0", "compiler": "3.10.1", "surefire": "2.22.3"}
POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
PARENT = "<groupId>demo</groupId><artifactId>demo</artifactId><version>1</version>"
GRADLE_BUILD = """subprojects {
  apply plugin: 'java'
  dependencies { testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }
  if (project.hasProperty('events')) { test.testLogging.events(project.property('events').split(',')) }
}"""  # noqa: E501
JAVA = Language(
    ("a/src/test/java/DemoTest.java", "b/src/test/java/DemoTest.java"),
    "import org.junit.*;\npublic class DemoTest {\nTESTS\n}",
    {
        "pass": "@Test public void NAME() {}",
        "fail": "@Test public void NAME() { Assert.fail(); }",
        "error": "@Test public void NAME() { throw new Error(); }",
        "skip": "@Ignore @Test public void NAME() {}",
        "afterClass": "@AfterClass public static void NAME() { throw new Error(); }",
        "after": "@After public void NAME() { throw new Error(); }",
        "flaky": "static int runs; @Test public void NAME() { Assert.assertTrue(runs++ > 0); }",
    },
    {
        "pom.xml": POM.format(
            f"{PARENT}<packaging>pom</packaging>"
            "<modules><module>a</module><module>b</module></modules>"
            "<properties><maven.compiler.source>8</maven.compiler.source>"
            "<maven.compiler.target>8</maven.compiler.target>"
            "<project.build.sourceEncoding>UTF-8</project.build.sourceEncoding></properties>"
            "<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>"
            "<version>4.x</version></dependency></dependencies><build><plugins>"
            + "".join(
                f"<plugin><artifactId>maven-{name}-plugin</artifactId>"
                f"<version>{version}</version></plugin>"
                for name, version in PLUGINS.items()
            )
            + "</plugins></build>"
        ),
        "a/pom.xml": POM.format(f"<parent>{PARENT}</parent><artifactId>a</artifactId>"),
        "b/pom.xml": POM.format(f"<parent>{PARENT}</parent><artifactId>b</artifactId>"),
        "settings.gradle": "rootProject.name = 'demo'\ninclude 'a', 'b'",
        "build.gradle": GRADLE_BUILD,
    },
)


@attrs.frozen
class Runner:
    language: Language
    command: str
    red: SuiteCounts
    """What the suite `RED` reads as."""
    odd_cases: dict[str, tuple[str, str, SuiteCounts | None]] = attrs.Factory(dict)
    """The tests, the shell line with {} for the command, and the counts, by the case's name."""

    @property
    def cases(self):
        twins = {name: (kinds, "{}", counts) for name, (kinds, counts) in TWINS.items()}
        return twins | {"red": (RED, "{}", self.red)} | self.odd_cases


def cut_short(ran, skipped, unit="test"):
    return SuiteCounts(ran, skipped, is_whole=False, unit=unit)


NODE_CASES = {
    "todo": ("pass todo", "{}", SuiteCounts(2, 2)),
    "syntax error": ("broken", "{}", cut_short(1, 1)),
    "failing hook": ("pass after", "{}", cut_short(2, 1)),
    "error after the test": ("late", "{}", cut_short(2, 1)),
}
RUNNERS = {
    "pytest": Runner(PYTEST, "pytest", SuiteCounts(4, 2), {
        "quiet": (RED, "{} -q", SuiteCounts(4, 2)),
        "verbose": (RED, "{} -v", SuiteCounts(4, 2)),
        "silent": ("pass", "{} -qq", SuiteCounts(2, 1)),
        "xdist": (RED, "{} -n 2", SuiteCounts(4, 2)),
        "xdist stops": ("fail", "{} -n 1 -x test_a.py", cut_short(1, 0)),
        "xdist import error": ("broken", "{} -n 1", cut_short(1, 1)),
        "reruns": (RED, "{} --reruns 2 --tb=line", SuiteCounts(4, 2)),
        "stops": (RED, "{} -x", cut_short(2, 0)),
        "import error": ("broken", "{}", cut_short(0, 0)),
        "deselected": ("pass pass pass", "{} -k n0", SuiteCounts(2, 0)),
        "all deselected": ("pass", "{} -k nothing", SuiteCounts(0, 0)),
        "no tests": ("", "{} test_a.py", SuiteCounts(0, 0)),
        "only collected": ("pass", "{} --collect-only", None),
        "xfail": ("pass xfail xpass", "{}", SuiteCounts(2, 3)),
        "fixture errors": ("setup teardown", "{}", SuiteCounts(3, 1)),
        "subtests": ("subtests", "{} -v", SuiteCounts(2, 1)),
        "failing subtests": ("subfail subTest", "{} --tb=line", SuiteCounts(3, 1)),
        "failing subtests, unlisted": ("subfail subTest", "{} -rs --tb=short", SuiteCounts(3, 1)),
        "failing subtests, quiet": ("subfail subTest", "{} -q --tb=short", SuiteCounts(3, 1)),
        "failing subtests, verbose": ("subfail subTest", "{} -v --tb=line", SuiteCounts(3, 1)),
        "quoted summaries": ("quote", "{} --tb=short", SuiteCounts(2, 1)),
        "quoted summaries, quiet": ("quote", "{} -q --tb=short", SuiteCounts(2, 1)),
        "two runs": ("pass", "{0} -q test_a.py && {0} -q test_b.py", SuiteCounts(2, 1)),
        "two runs that quote": ("nested", "{0} -rA && {0} -q -rA", SuiteCounts(4, 2)),
        "uncaptured": ("nested", "{} -s", SuiteCounts(3, 1)),
    }),
    "unittest": Runner(UNITTEST, "python -m unittest", cut_short(4, 2), {
        "verbose": ("pass xfail", "{} -v", SuiteCounts(2, 2)),
        "stops": (RED, "{} -f", cut_short(2, 0)),
        "import error": ("broken", "{}", cut_short(1, 1)),
        "failing teardown": ("pass teardown", "{}", cut_short(2, 1)),
        "failing subtests": ("subfail", "{}", cut_short(2, 1)),
        "no tests": ("pass", "{} -k nothing", SuiteCounts(0, 0)),
    }),
    "jest": Runner(JS, "jest -i --noStackTrace", SuiteCounts(4, 2), {
        "todo": ("pass todo", "{} --verbose", SuiteCounts(2, 2)),
        "only": ("only pass pass", "{}", SuiteCounts(2, 3)),
        "stops": (RED, "{} --bail --no-cache", cut_short(3, 1)),
        "syntax error": ("broken", "{}", cut_short(1, 1)),
        "failing hook": ("pass afterAll", "{}", cut_short(2, 1)),
        "no tests": ("pass", "{} --passWithNoTests nothing", SuiteCounts(0, 0)),
    }),
    "vitest": Runner(JS, "vitest run --globals", cut_short(4, 2), {
        "todo": ("pass todo xfail", "{}", SuiteCounts(2, 3)),
        "stops": (RED, "{} --bail 1 a.test", cut_short(2, 1)),
        "syntax error": ("broken", "{}", cut_short(1, 1)),
        "failing hook": ("pass afterAll", "{}", cut_short(2, 1)),
        "no tests": ("pass", "{} --passWithNoTests nothing", SuiteCounts(0, 0)),
    }),
    "mocha": Runner(JS, "mocha", cut_short(4, 2), {
        "only": ("only pass", "{} -R dot", SuiteCounts(1, 0)),
        "stops": (RED, "{} --bail", cut_short(2, 0)),
        "syntax error": ("broken", "{}", None),
        "failing hook": ("pass after", "{}", cut_short(2, 1)),
        "done twice": ("twice", "{}", cut_short(2, 1)),
    }),
    "node-spec": Runner(NODE, "node --test --test-reporter=spec", cut_short(4, 2), NODE_CASES),
    "node-tap": Runner(NODE, "node --test --test-reporter=tap", cut_short(4, 2), NODE_CASES),
    "workspace": Runner(WORKSPACE, "pnpm -r --stream --no-bail test", cut_short(4, 2), {
        "concurrently": ("pass", "concurrently 'mocha a/test' 'cd b; jest'", SuiteCounts(2, 1)),
    }),
    "go": Runner(GO, "go test -v ./...", cut_short(4, 2), {
        "subtests": ("subtests", "{}", SuiteCounts(3, 2)),
        "cached": ("pass", "{0} >/dev/null; {0}", SuiteCounts(2, 1)),
        "build error": ("broken", "{}", cut_short(1, 1)),
        "panic": ("panic pass skip", "{}", cut_short(2, 1)),
        "no tests": ("pass", "{} -run nothing", SuiteCounts(0, 0)),
        "json": ("subtests", "{} -json", SuiteCounts(3, 2)),
        "plain": ("pass pass", "go test ./...", SuiteCounts(2, 0, unit="package")),
        "plain, cached": ("pass", "go test ./... >/dev/null; go test -cover ./a; go test ./b",
                          SuiteCounts(2, 0, unit="package")),
        "plain, red": ("fail fail fail", "go test ./...", cut_short(2, 0, "package")),
        "plain, no tests": ("pass", "go test -run none ./...", SuiteCounts(0, 0, unit="package")),
    }),
    "cargo": Runner(RUST, "cargo test --offline", cut_short(3, 1), {
        "quiet": ("pass doc", "{} -q", SuiteCounts(3, 1)),
        "carries on": (RED, "{} --no-fail-fast", cut_short(4, 2)),
        "filtered": ("pass pass pass", "{} n0", SuiteCounts(2, 0)),
        "build error": ("broken", "{}", None),
    }),
    "nextest": Runner(RUST, "cargo nextest run --offline -j 1 --no-fail-fast", cut_short(4, 2), {
        "stops": (RED, "cargo nextest run --offline -j 1", cut_short(2, 2)),
        "retries": (RED, "{} --retries 1", cut_short(4, 2)),
        "then doctests": ("pass doc", "{} && cargo test --offline --doc", SuiteCounts(3, 1)),
    }),
    "maven": Runner(JAVA, "mvn -o test", cut_short(3, 1), {
        "quiet": ("pass", "{} -q", None),
        "error": ("pass error", "{}", cut_short(2, 0)),
        "failing class teardown": ("pass afterClass", "{}", cut_short(1, 0)),
        "failing test and teardown": ("fail after", "{}", cut_short(1, 0)),
        "reruns": ("flaky", "{} -Dsurefire.rerunFailingTestsCount=2", SuiteCounts(2, 1)),
        "skipTests": ("pass", "{} -DskipTests", SuiteCounts(0, 0)),
    }),
    "gradle": Runner(JAVA, "gradle test -Pevents=passed,skipped,failed", cut_short(3, 1), {
        "failing class teardown": ("pass afterClass", "{}", cut_short(1, 0)),
        "up to date": ("pass", "{0} -p a >/dev/null; {0} --console=plain", None),
        "plain": ("pass", "gradle test", None),
        "plain, red": (RED, "gradle test", None),
        "passes not logged": ("pass skip", "gradle test -Pevents=skipped,failed", None),
    }),
}  # fmt: skip
