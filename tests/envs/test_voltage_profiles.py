"""A user's CSV gives the right numbers, or an error with the line, the value and the fix."""

import re

import numpy as np
import pytest

from masa import make_marl_env
from masa.envs.voltage.glitches import glitches
from masa.envs.voltage.reading import read_profiles

CLEAN = "time,load,solar\n2024-06-01 23:00,500,0\n2024-06-02 00:00,1000.5,0.25\n2024-06-02 01:00,2001,1\n"
SEMICOLONS = CLEAN.replace(",", ";")
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def dated(first, second):
    return CLEAN.replace("2024-06-01", first).replace("2024-06-02", second)


def timed(*times):
    return HEADER + "".join(f"{time},{row.partition(',')[2]}" for time, row in zip(times, ROWS, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "profiles.csv").write_bytes(text.encode(encoding))
        profiles = read_profiles(tmp_path / "profiles.csv", **options)
        return profiles.at(np.arange(len(profiles)))

    return read


def test_series_are_interpolated_to_three_minutes_as_shares_of_their_peaks(read):
    shares = read(CLEAN)
    assert shares.shape == (41, 38)
    assert shares[[0, 20, 30, 40], 0] == pytest.approx([500 / 2001, 0.5, 0.75, 1])
    assert shares[[0, 10, 20, 40], 37] == pytest.approx([0, 0.125, 0.25, 1])


def test_a_bus_with_a_column_of_its_own_follows_it(read):
    shares = read("time,load,solar,Load 18 (kW),pv_33\n12:00,1,1,2,8\n12:03,1,1,4,2\n")
    assert np.argwhere(shares != 1).tolist() == [[0, 16], [1, 37]] and shares[shares != 1].tolist() == [0.5, 0.25]


SAME = {
    "Excel's UTF-8": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1000", "1.000").replace("2001", "2.001"),
    "thousands spaces": SEMICOLONS.replace("1000", "1\xa0000"),
    "thousands commas": CLEAN.replace("1000.5", '"1,000.5"').replace("2001", '"2,001"'),
    "exponents": CLEAN.replace("500", "5.0E+02"),
    "a title and empty rows": "Feeder 7, June\n\n" + CLEAN.replace("\n", "\n,,\n"),
    "units": "Timestamp,Load (kW),PV_MW\n,kW,MW\n" + "".join(ROWS),
    "other columns": CLEAN.replace("\n", ",remark,\n"),
    "day first": dated("01/06/2024", "02/06/2024"),
    "month first": dated("6/1/24", "6/2/24"),
    "month names": dated("1 Jun 2024", "2 Jun 2024"),
    "dates apart": CLEAN.replace(" ", ",").replace("time", "date,time"),
    "offsets": CLEAN.replace(":00,", ":00+02:00,").replace("01:00+02", "00:00+01"),
    "24:00": CLEAN.replace("02 00:00", "01 24:00"),
    "24:00:00, dates apart": "date,time"
    + dated("01.06.2024,", "02.06.2024,")[4:].replace("02.06.2024, 00", "01.06.2024,24:00"),
    "24:00 with offsets": CLEAN.replace("02 00:00", "01T24:00").replace(":00,", ":00+02:00,"),
    "Unix seconds": timed(1717282800, 1717286400, 1717290000),
    "Unix milliseconds": timed("1717282800000", "1.7172864e12", "1717290000000.0"),
    "Unix nanoseconds": timed(*(10**9 * (1717282800 + 3600 * hour) for hour in range(3))),
    "serial numbers": timed(45444.958333, 45445, 45445.041667),
    "digits to the hour": timed(2024060123, 2024060200, 2024060201),
    "digits to the minute": timed(202406012300, 202406020000, 202406020100),
    "PVGIS": timed("20240601:2300", "20240602:0000", "20240602:0100"),
    "described": "Local time,Load power (kW),PV output (kW)\n" + "".join(ROWS),
    "other words": "utc_timestamp,Total demand [MW],solar_generation_actual\n" + "".join(ROWS),
    "lookalikes": "Interval start,Consumption,PV AC kW,Reactive load,Solar irradiance,Load forecast,Interval end\n"
    + "".join(ROWS).replace("\n", ",7,8,9,x\n"),
    "a name beside a description": CLEAN.replace("\n", ",7\n").replace("solar,7", "solar,Total demand"),
    "newest first": HEADER + "".join(ROWS[::-1]),
    "standby": CLEAN.replace("500,0", "500,-0.002"),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them_read_like_the_clean_one(read, name):
    assert np.array_equal(read(SAME[name]), read(CLEAN))


def test_another_encoding_matters_only_where_it_changes_what_is_read(read):
    assert np.array_equal(read("Zähler 7\n" + CLEAN, "cp1252"), read(CLEAN))
    with pytest.raises(ValueError, match=r"line 1: .* UTF-8"):
        read(CLEAN, "utf-16")


def test_a_number_with_two_readings_needs_the_decimal_mark(read):
    text = "time;load;solar\n12:00;500;0\n12:03;1.250;1\n"
    with pytest.raises(ValueError, match=r"line 3: '1.250' in column load .* Pass decimal="):
        read(text)
    assert read(text, decimal=",")[:, 0] == pytest.approx([0.4, 1])
    assert read(text, decimal=".")[:, 0] == pytest.approx([1, 0.0025])
    assert np.array_equal(read(text.replace(";", ",")), read(text, decimal="."))


REFUSED = [
    *((CLEAN.replace("1000.5", bad), 3, bad, "Correct it") for bad in ("", "NaN", "inf", "1e999", "#DIV/0!", "-999")),
    (SEMICOLONS.replace("500", "500,5"), 2, "500,5", "like 1234.5"),
    ('time,load,solar\n12:00,500,0\n12:03,"1,250",1\n', 3, "1,250", "Pass decimal"),
    (CLEAN.replace("1000.5", "1000,5"), 3, "2024-06-02 00:00,1000,5,0.25", "Put quotes"),
    (CLEAN.replace("\n", ",\n").replace("0.25", "0,25"), 3, "2024-06-02 00:00,1000.5,0,25,", "Put quotes"),
    (CLEAN.replace("solar", "solar,note").replace("0.25", '0.25,"cloud'), 3, "2024-06-02 00:00,1000.5", "Close it"),
    (CLEAN + "Total,3501.5,1.25\n", 5, "Total", "delete the line"),
    (CLEAN + ROWS[-1], 5, "2024-06-02 01:00", "without repeats"),
    (CLEAN.replace("01:00", "02:00"), 4, "2024-06-02 02:00", "every hour"),
    (CLEAN.replace("2024-06-01 23:00", "45444.958"), 2, "45444.958", "like 2024-06-01"),
    (CLEAN.replace("solar", "sun"), 1, "time,load,sun", "no column solar"),
    (CLEAN.replace("solar", "solar,solar_14"), 1, "solar_14", "13, 18, 22"),
    (CLEAN.replace("solar", "solar,bus 18 load"), 1, "bus 18 load", "load_2 to load_33"),
    (CLEAN.replace("solar", "solar,PV"), 1, "solar", "Keep one"),
    (timed(1717282800, 0, 1717290000), 3, "0", "is not a time"),
    (CLEAN.replace("load,solar", "Demand,Load power,solar"), 1, "Demand", "Keep one"),
    (CLEAN.replace("2001", "2001000").replace("1000.5", "-9999"), 3, "-9999", "is negative"),
    (CLEAN.replace("1000.5", "9999"), 3, "9999", "far above"),
    (HEADER, 1, "time,load,solar", "Add a row"),
    ("", 1, "", "Name the columns"),
]


@pytest.mark.parametrize(("text", "line", "value", "fix"), REFUSED)
def test_an_error_names_the_line_the_value_and_the_fix(read, text, line, value, fix):
    with pytest.raises(ValueError, match=rf"profiles.csv, line {line}: '{re.escape(value)}.*{re.escape(fix)}"):
        read(text)


HOURS = np.arange(96 * 30) / 4
SMOOTH = 2000 + 600 * np.sin(HOURS / 24 * 2 * np.pi) + np.random.default_rng(0).normal(0, 40, len(HOURS))


def month_of(load):
    times = np.datetime64("2024-06-01T00:00") + 15 * np.arange(len(load))
    sun = (3000 * np.sin((HOURS % 24 - 6) / 12 * np.pi)).clip(0.001)
    return HEADER + "".join(f"{t},{value:.3f},{s:.3f}\n" for t, value, s in zip(times, load, sun, strict=False))


GLITCHES = {
    "one wild value": ([700], 1e6),
    "a lost decimal point": ([700], 21_005),
    "three times the peak": ([700], 8123),
    "several sizes": ([700, 900, 1500], [2e4, 3e5, 4e9]),
    "scattered": (range(700, 2880, 200), 54_321),
    "every day": (range(700, 2880, 96), 1e7),
    "an hour in watts": (range(700, 704), 1000 * SMOOTH[700:704]),
    "an error code near the peak": ([700], 6553.5),
    "an error code for a fortnight": (range(700, 2100), 9999),
}


@pytest.mark.parametrize("name", GLITCHES)
def test_glitches_are_refused_at_their_first_line_unless_they_are_trusted(read, name):
    load = SMOOTH.copy()
    load[list(GLITCHES[name][0])] = GLITCHES[name][1]
    with pytest.raises(ValueError, match=r"line 702: .* in column load is far above"):
        read(month_of(load))
    assert read(month_of(load), trust_peaks=True)[0, 0] == pytest.approx(load[0] / load.max(), rel=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_real_peaks_are_not_glitches(seed):
    random, n = np.random.default_rng(seed), len(HOURS)
    base = random.uniform(0.1, 0.3, n)
    series = {
        "a home": random.lognormal(0, 0.9, n),
        "a kettle": base + 3 * (random.random(n) < 0.01),
        "a car, weekly": 0.005 + random.uniform(10, 11, n) * (HOURS % 168 < 4),
        "one event": SMOOTH * (1 + 3 * (abs(HOURS - 300) < 2)),
        "one bright day": np.sin(HOURS / 12 * np.pi).clip(0) * base * (1 + 9 * (HOURS // 24 == 3)),
        "a single day": (3000 * np.sin((HOURS[:96] - 6) / 12 * np.pi)).clip(0.001),
        "nothing": np.zeros(n),
    }
    assert [name for name, values in series.items() if glitches(values, len(values) / 96).any()] == []


def test_episodes_must_fit_the_file_whose_path_is_recorded(tmp_path):
    (path := tmp_path / "short.csv").write_text(CLEAN)
    with pytest.raises(ValueError, match="cover 40 steps"):
        make_marl_env("voltage_33bus", env_kwargs={"profiles": path, "max_cycles": 41})
    env = make_marl_env("voltage_33bus", env_kwargs={"profiles": path, "max_cycles": 40, "noise": False})
    assert env.describe()["layers"][0]["arguments"]["profiles"] == str(path)
    env.reset_worlds([0])
    outputs = [env.step_worlds(np.zeros((1, 6))).obs[0, 3, 6] for _ in range(40)]
    assert outputs[19::20] == pytest.approx([0.25 * 8.75 / 6, 8.75 / 6]) and not env.current.running.any()
