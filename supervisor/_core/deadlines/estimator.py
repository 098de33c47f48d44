"""The retransmission timer of RFC 6298, applied to how long calls take."""

import attrs

ALPHA = 1 / 8
BETA = 1 / 4
K = 4
GRANULARITY = 1.0  # G: the timer ticks once a second
MAX_BACKOFF = 4  # Section 2.5 allows a cap. A command that always hangs must not earn an hour.


@attrs.define
class Estimate:
    samples: int = 0
    srtt: float = 0.0
    rttvar: float = 0.0
    backoff: int = 1

    @property
    def rto(self) -> float:
        return self.srtt + max(GRANULARITY, K * self.rttvar)

    def observe(self, seconds: float) -> None:
        if self.samples:
            # Section 2.3: RTTVAR comes first, since it must see the old SRTT.
            self.rttvar += BETA * (abs(self.srtt - seconds) - self.rttvar)
            self.srtt += ALPHA * (seconds - self.srtt)
        else:
            self.srtt, self.rttvar = seconds, seconds / 2  # section 2.2
        self.samples += 1
        self.backoff = 1

    def back_off(self, expired: int) -> None:
        """Section 5.5. A stopped call says nothing of how long it needed (Karn, section 3).

        `expired` is the back-off that the call's deadline had. The RFC has one timer for all that
        is in flight, so calls that hung together double it once.
        """
        self.backoff = min(max(self.backoff, 2 * expired), MAX_BACKOFF)
