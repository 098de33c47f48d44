"""The tables of each format of the store."""

# The tables whose `job` column holds the key of a row of `jobs`.
JOB_TABLES = (
    *("texts", "whole_answers", "calls", "decisions"),
    *("attempts", "labels", "requests", "submissions"),
)

# Each entry takes a store up one version. An entry that has been released is never edited.
# Columns named `record`, `head` and `outcome` hold JSON. `at` is seconds from the job's start.
MIGRATIONS = [
    """
    CREATE TABLE jobs (
        key TEXT PRIMARY KEY,
        id TEXT NOT NULL,
        batch TEXT,
        conversation TEXT,
        prompt TEXT NOT NULL,
        digest TEXT NOT NULL,
        agent TEXT NOT NULL,
        state TEXT NOT NULL,
        status TEXT,
        head TEXT,
        outcome TEXT,
        at REAL NOT NULL DEFAULT 0,
        owner_pid INTEGER NOT NULL,
        owner_started REAL NOT NULL,
        cancel_requested INTEGER NOT NULL DEFAULT 0,
        retry_requested INTEGER NOT NULL DEFAULT 0,
        replaced INTEGER NOT NULL DEFAULT 0,
        created REAL NOT NULL,
        updated REAL NOT NULL,
        rev INTEGER NOT NULL
    );
    CREATE INDEX jobs_by_id ON jobs (id);
    CREATE INDEX jobs_by_batch ON jobs (batch, id) WHERE batch IS NOT NULL;
    CREATE INDEX jobs_by_conversation ON jobs (conversation) WHERE conversation IS NOT NULL;
    CREATE INDEX jobs_by_rev ON jobs (rev);
    CREATE INDEX jobs_to_cancel ON jobs (owner_pid) WHERE cancel_requested;
    CREATE INDEX jobs_to_retry ON jobs (batch) WHERE retry_requested;

    CREATE TABLE batches (
        name TEXT PRIMARY KEY,
        owner_pid INTEGER,
        owner_started REAL,
        note TEXT,
        started REAL NOT NULL
    );

    CREATE TABLE attempts (
        job TEXT NOT NULL,
        token TEXT NOT NULL,
        number INTEGER NOT NULL,
        resumed TEXT,
        at REAL NOT NULL,
        ended_at REAL,
        pid INTEGER,
        cause TEXT
    );
    CREATE INDEX attempts_by_job ON attempts (job);

    CREATE TABLE calls (
        job TEXT NOT NULL,
        seq INTEGER NOT NULL,
        started REAL NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (job, seq)
    );

    CREATE TABLE texts (
        job TEXT NOT NULL,
        attempt TEXT NOT NULL,
        at REAL NOT NULL,
        kind TEXT NOT NULL,
        parent TEXT,
        text TEXT NOT NULL,
        discarded INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX texts_by_job ON texts (job);

    CREATE TABLE decisions (job TEXT NOT NULL, record TEXT NOT NULL);
    CREATE INDEX decisions_by_job ON decisions (job);

    CREATE TABLE checkpoints (job TEXT NOT NULL, at REAL NOT NULL, head TEXT NOT NULL);
    CREATE INDEX checkpoints_by_job ON checkpoints (job);

    CREATE TABLE estimates (
        key TEXT PRIMARY KEY,
        samples INTEGER NOT NULL,
        srtt REAL NOT NULL,
        rttvar REAL NOT NULL,
        backoff INTEGER NOT NULL,
        updated REAL NOT NULL
    );

    CREATE TABLE conversations (
        name TEXT PRIMARY KEY,
        record TEXT NOT NULL,
        conversation_id TEXT,
        created REAL NOT NULL,
        owner_pid INTEGER,
        owner_started REAL
    );

    CREATE TABLE team (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        coordinator TEXT,
        configured TEXT,
        messages INTEGER NOT NULL DEFAULT 0
    );

    CREATE TABLE mailboxes (
        address TEXT PRIMARY KEY,
        acknowledged INTEGER NOT NULL DEFAULT 0,
        batch INTEGER,
        pointed INTEGER NOT NULL DEFAULT 0,
        job TEXT,
        pointing INTEGER,
        stopped INTEGER NOT NULL DEFAULT 0,
        trouble TEXT
    );

    CREATE TABLE mail (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        recipient TEXT NOT NULL,
        sender TEXT NOT NULL,
        text TEXT NOT NULL,
        task TEXT
    );
    CREATE INDEX mail_by_recipient ON mail (recipient, id);

    CREATE TABLE answers (
        caller TEXT NOT NULL,
        request TEXT NOT NULL,
        digest TEXT NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (caller, request)
    );

    CREATE TABLE tasks (
        id TEXT PRIMARY KEY,
        worker TEXT NOT NULL,
        prompt TEXT NOT NULL,
        givers TEXT NOT NULL,
        after TEXT NOT NULL,
        gate TEXT,
        state TEXT NOT NULL,
        dispatches INTEGER NOT NULL DEFAULT 0,
        job TEXT,
        verdict TEXT,
        result TEXT NOT NULL DEFAULT ''
    );
    CREATE INDEX tasks_by_state ON tasks (state);
    CREATE INDEX tasks_by_job ON tasks (job);
    """,
    # `started`, `finished`, `ended`, `asked` and `note_until` are seconds since the epoch.
    """
    ALTER TABLE jobs ADD COLUMN sealed_prompt TEXT;
    ALTER TABLE jobs ADD COLUMN spec TEXT;
    ALTER TABLE jobs ADD COLUMN terms TEXT;
    ALTER TABLE jobs ADD COLUMN resumes INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE jobs ADD COLUMN started REAL;
    ALTER TABLE jobs ADD COLUMN finished REAL;
    ALTER TABLE jobs ADD COLUMN note TEXT;
    ALTER TABLE jobs ADD COLUMN note_until REAL;

    ALTER TABLE attempts ADD COLUMN agent TEXT;
    ALTER TABLE attempts ADD COLUMN launch TEXT;
    ALTER TABLE attempts ADD COLUMN started REAL;
    ALTER TABLE attempts ADD COLUMN ended REAL;

    ALTER TABLE batches ADD COLUMN hold TEXT;
    ALTER TABLE batches ADD COLUMN until REAL;
    ALTER TABLE batches ADD COLUMN ended REAL;
    ALTER TABLE batches ADD COLUMN plan TEXT;

    CREATE TABLE labels (
        job TEXT NOT NULL,
        name TEXT NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (job, name)
    );
    CREATE INDEX labels_by_value ON labels (name, value);

    CREATE TABLE whole_answers (job TEXT PRIMARY KEY, record TEXT NOT NULL);

    CREATE TABLE requests (
        id TEXT PRIMARY KEY,
        job TEXT NOT NULL,
        batch TEXT NOT NULL,
        tool TEXT,
        text TEXT NOT NULL,
        command TEXT NOT NULL,
        asked REAL NOT NULL,
        answer TEXT
    );

    CREATE TABLE submissions (
        job TEXT PRIMARY KEY,
        address TEXT NOT NULL,
        namespace TEXT NOT NULL,
        workflow TEXT NOT NULL,
        run TEXT NOT NULL,
        submitted REAL NOT NULL,
        ended INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX submissions_by_run ON submissions (run);

    CREATE TABLE recoveries (writer TEXT PRIMARY KEY, serial INTEGER NOT NULL);
    """,
    # `to_format_3` then rewrites the rows. `heard` is when a job last showed a sign of life, in
    # seconds since the epoch. Only a call that is open has a `clock`.
    """
    DROP TABLE checkpoints;

    ALTER TABLE jobs RENAME COLUMN terms TO basis;
    ALTER TABLE jobs ADD COLUMN phase TEXT NOT NULL DEFAULT 'queued';
    ALTER TABLE jobs ADD COLUMN started_by TEXT;
    ALTER TABLE jobs ADD COLUMN verdict TEXT;
    ALTER TABLE jobs ADD COLUMN review TEXT;
    ALTER TABLE jobs ADD COLUMN pull_request TEXT;
    ALTER TABLE jobs ADD COLUMN heard REAL;

    ALTER TABLE calls ADD COLUMN estimate TEXT;
    ALTER TABLE calls ADD COLUMN clock TEXT;
    UPDATE calls SET estimate = json_extract(record, '$.deadline.key'),
        clock = iif(json_extract(record, '$.status') = 'running', '{}', NULL)
        WHERE json_valid(record);
    CREATE INDEX calls_by_estimate ON calls (estimate);
    CREATE INDEX open_calls ON calls (job) WHERE clock IS NOT NULL;

    ALTER TABLE requests ADD COLUMN options TEXT NOT NULL DEFAULT '';

    ALTER TABLE batches RENAME TO old_batches;
    CREATE TABLE batches (
        name TEXT PRIMARY KEY,
        owner_pid INTEGER,
        owner_started REAL,
        note TEXT,
        hold TEXT,
        started REAL NOT NULL,
        ended REAL,
        listing TEXT
    );
    INSERT INTO batches
        SELECT name, owner_pid, owner_started, note, hold, started, ended, plan FROM old_batches;
    DROP TABLE old_batches;
    """,
]
