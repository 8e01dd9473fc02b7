"""Times of day, as the common locales write them: 18:05, 18.05.09, 6:05 p. m. or 下午6:05."""

import re
from functools import lru_cache

HOUR, DAY = 3600, 86_400  # seconds
# The words for a part of the day, without dots or spaces, by the hour at which the twelve hours
# begin that they can mean. So 11 at night is 23:00, and 1 at night is 01:00.
_PERIODS = {
    0: """am vorm morgens vormittags inthemorning delamañana delamadrugada damanhã damadrugada
        dumatin fm ap pg sa öö πμ дп утра ص صباحًا לפנה״צ לפנהצ पूर्वाह्न सुबह 上午 早上 凌晨 清晨
        午前 오전""",
    6: "mittags noon delmediodía 中午",
    12: """pm nachm nachmittags abends intheafternoon intheevening delatarde datarde dusoir em ip
        ptg ch ös μμ пп дня вечера م مساءً אחה״צ אחהצ अपराह्न दोपहर शाम 下午 傍晚 午後 오후""",
    18: "atnight nachts delanoche danoite ночи रात 晚上",
}
_FIRST_HOUR = {word: hour for hour, words in _PERIODS.items() for word in words.casefold().split()}
_FILLERS = {"", "t", "at", "um", "uhr", "à", "às", "alas", "kl", "klo", "h", "г", "ч", "น"}  # noqa: RUF001
DIGITS = r"\d\d?(?:[:.]| ?h ?|[时時시] ?)\d\d(?:[:.分]\d\d)?"
_CLOCK = re.compile(
    r"(?P<before>\D*?)(?P<hour>\d\d?)"
    r"(?:(?:[:.-]| ?h ?|[时時시] ?)(?P<minute>\d\d)(?:[:.分-](?P<second>\d\d(?:[.,]\d+)?))?)?"
    r"[分秒분]?(?P<after>\D*?)"
    r" ?(?:Z|(?-i:[A-Z]{1,3}T|UTC))?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE,
)
_RUN_TOGETHER = re.compile(r"(\d\d?)(\d\d)(\d\d)?")


@lru_cache(2**17)  # a day has few times, and a file many
def since_midnight(text: str) -> float:
    """Seconds, less the zone's offset if one is given. Raises ValueError."""
    if found := _RUN_TOGETHER.fullmatch(text.strip(" T_-")):
        text = ":".join(found.groups("00"))
    if not (found := _CLOCK.fullmatch(text.strip())):
        raise ValueError(text)
    hour, minute = int(found["hour"]), int(found["minute"] or 0)
    second = float((found["second"] or "0").replace(",", "."))
    words = {re.sub(r'[\s.,،_"@-]', "", found[side]).casefold() for side in ("before", "after")}
    periods = [_FIRST_HOUR.get(word) for word in words - _FILLERS]
    if None in periods or hour > 24 or minute > 59 or second >= 61:
        raise ValueError(text)
    if not (periods or found["minute"]):
        raise ValueError(text)
    if periods and periods[0] is not None and hour <= 12:
        hour = (periods[0] + (hour - periods[0]) % 12) % 24
    offset = int(found["hours"] or 0) * HOUR + int(found["minutes"] or 0) * 60
    return hour * HOUR + minute * 60 + second + (offset if found["sign"] == "-" else -offset)


def is_clock(text: str) -> bool:
    """Whether it is a time of day and nothing else. Bare digits could be anything."""
    try:
        since_midnight(text)
    except ValueError:
        return False
    return not re.fullmatch(r"\d+|\d\d-\d\d-\d\d", text)
