"""IEEE 802.11ac with an 800 ns guard interval and best-effort access: its rates, frame durations and goodput."""

import math
from functools import cache
from typing import Final, NamedTuple

import numpy as np

from uavsim.arrays import Floats

CARRIER_SENSE_DBM: Final = -82.0
SLOT_S, SIFS_S, AIFS_S, SYMBOL_S = 9e-6, 16e-6, 43e-6, 4e-6
MIN_CONTENTION_WINDOW, BACKOFF_STAGE_COUNT = 16, 6  # the window doubles from 16 to 1,024 slots
MEAN_BACKOFF_S: Final = SLOT_S * (MIN_CONTENTION_WINDOW - 1) / 2
DATAGRAM_BYTES: Final = 1472  # the UDP payload at an MTU of 1,500 bytes
SUBFRAME_OVERHEAD_BYTES: Final = 72  # UDP 8, IPv4 20, LLC 8, MAC header 26, FCS 4, delimiter 4, padding 2
SUBFRAME_BYTES: Final = DATAGRAM_BYTES + SUBFRAME_OVERHEAD_BYTES
MCS_COUNT: Final = 10
BASIC_RATE_BPS: Final = 6e6

_FRAME_OVERHEAD_BYTES, _PADDING_BYTES, _SERVICE_AND_TAIL_BITS = 66, 2, 22
_MAX_PPDU_S, _MAX_AMPDU_BYTES = 5484e-6, 65_535
_BLOCK_ACK_BYTES, _ACK_BYTES, _LEGACY_PREAMBLE_S = 32, 14, 20e-6
_SUBCARRIERS_BY_BANDWIDTH_HZ = {20e6: 52, 40e6: 108, 80e6: 234, 160e6: 468}
_TRAINING_FIELDS_BY_STREAM_COUNT = dict(enumerate((1, 2, 4, 4, 6, 6, 8, 8), start=1))
# The (bandwidth, MCS, streams) that the standard excludes.
_INVALID_MODES = {(20e6, 9, count) for count in (1, 2, 4, 5, 7, 8)}
_INVALID_MODES |= {(80e6, 6, 3), (80e6, 6, 7), (80e6, 9, 6), (160e6, 9, 3)}
# By MCS.
_BITS_PER_SUBCARRIER = np.array([1 / 2, 1, 3 / 2, 2, 3, 4, 9 / 2, 5, 6, 20 / 3])
_SENSITIVITY_20MHZ_DBM = np.array([-82.0, -79, -77, -74, -70, -66, -65, -64, -59, -57])
_ACK_BITS_PER_SYMBOL = np.array([24, 48, 48] + [96] * 7)  # 6, 12 or 24 Mbit/s
_NOISE_20MHZ_DBM = -86.0  # the sensitivities' noise floor: thermal noise, a 10 dB noise figure and a 5 dB margin


class McsTable(NamedTuple):
    """The valid modulation and coding schemes of one channel, slowest first."""

    noise_dbm: float
    preamble_s: float
    sensitivity_dbm: Floats
    bits_per_symbol: Floats
    subframes_per_ppdu: Floats
    ack_s: Floats  # the duration of the Block Ack, or of the Ack without aggregation

    def get_rates_bps(self, medium: str) -> Floats:
        """Return the PHY rates or, under `csma`, the UDP goodput of a saturated sender without contention."""
        if medium != "csma":
            return self.bits_per_symbol * round(1 / SYMBOL_S)
        ppdu_s = compute_ppdu_s(self.preamble_s, self.bits_per_symbol, self.subframes_per_ppdu * SUBFRAME_BYTES)
        cycle_s: Floats = AIFS_S + MEAN_BACKOFF_S + ppdu_s + SIFS_S + self.ack_s
        return 8 * DATAGRAM_BYTES * self.subframes_per_ppdu / cycle_s


def compute_ppdu_s[Value: (float, Floats)](preamble_s: float, bits_per_symbol: Value, byte_count: Value) -> Value:
    """Return the duration of a data PPDU whose subframes have `byte_count` bytes. The last one is not padded."""
    symbol_count: Value = np.ceil((8 * (byte_count - _PADDING_BYTES) + _SERVICE_AND_TAIL_BITS) / bits_per_symbol)
    return preamble_s + SYMBOL_S * symbol_count


def compute_broadcast_s(payload_bytes: int, rate_bps: float) -> float:
    """Return the airtime of one broadcast UDP datagram: a legacy PPDU, which has no delimiter or padding."""
    bits = 8 * (payload_bytes + _FRAME_OVERHEAD_BYTES) + _SERVICE_AND_TAIL_BITS
    return _LEGACY_PREAMBLE_S + SYMBOL_S * math.ceil(bits * round(1 / SYMBOL_S) / rate_bps)


@cache
def build_mcs_table(bandwidth_hz: float, stream_count: int, has_aggregation: bool) -> McsTable:
    valid_mcs = [mcs for mcs in range(MCS_COUNT) if (bandwidth_hz, mcs, stream_count) not in _INVALID_MODES]
    bits_per_symbol = np.rint(_BITS_PER_SUBCARRIER * _SUBCARRIERS_BY_BANDWIDTH_HZ[bandwidth_hz] * stream_count)
    preamble_s = 32e-6 + SYMBOL_S * _TRAINING_FIELDS_BY_STREAM_COUNT[stream_count]
    subframe_counts = np.arange(1.0, 1 + (_MAX_AMPDU_BYTES // SUBFRAME_BYTES if has_aggregation else 1))
    ppdu_s = compute_ppdu_s(preamble_s, bits_per_symbol[:, None], subframe_counts * SUBFRAME_BYTES)
    subframes_per_ppdu = (ppdu_s < _MAX_PPDU_S + SYMBOL_S / 2).sum(axis=1, dtype=float)
    ack_bits = 8 * (_BLOCK_ACK_BYTES if has_aggregation else _ACK_BYTES) + _SERVICE_AND_TAIL_BITS
    ack_s = _LEGACY_PREAMBLE_S + SYMBOL_S * np.ceil(ack_bits / _ACK_BITS_PER_SYMBOL)
    width_db = 3 * math.log2(bandwidth_hz / 20e6)
    columns = (_SENSITIVITY_20MHZ_DBM + width_db, bits_per_symbol, subframes_per_ppdu, ack_s)
    return McsTable(_NOISE_20MHZ_DBM + width_db, preamble_s, *(column[valid_mcs] for column in columns))
