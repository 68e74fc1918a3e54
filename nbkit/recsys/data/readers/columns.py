"""Which column is the user, the item, and so on."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from nbkit.display.message import joined, message, option
from nbkit.errors import NbkitError, error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers.limits import quoted

_USER = (
    "user|customer|cust|client|member|visitor|reviewer|buyer|shopper|reader|listener|player"
    "|student|kunde|kunden|用户|用戶|客户|客戶|顾客|会员|會員|买家|读者"
)
_ITEM = (
    "item|product|prod|movie|film|book|article|song|track|artist|game|video|anime|business|stock"
    "|goods|course|recipe|news|venue|poi|artikel|produkt"
    "|商品|物品|产品|產品|电影|電影|图书|书籍|歌曲|视频|文章|课程|宝贝"
)
_ID = "(ids?|code|no|nr|num|number|key|idx|编号|編號|编码|代码|号)"
_NAME = "(name|title|description|名称|名稱|名|标题)"

# For each role, the names that it goes by, the likeliest first.
_NAMES = {
    "user": (f"(user|用户){_ID}|uid", f"({_USER}){_ID}", _USER, f"({_USER}){_NAME}|session{_ID}?"),
    "item": (
        f"(item|物品){_ID}|iid",
        f"(?!artist)({_ITEM}){_ID}|sku{_ID}?|isbn|货号",
        "parentasin",  # Amazon's product, of which each asin is a colour or a size
        "asin",
        f"(?!artist$)({_ITEM})",
        f"artist{_ID}?",
    ),
    "rating": ("ratings?|评分|評分", "score|stars|overall|(book|user)rating|bewertung|打分|星级"),
    "label": (
        "label|标签",
        "(is)?(click|clicked|like|liked|purchased|bought)|是否(点击|购买|喜欢)",
    ),
    "quantity": ("quantity|qty|weight|count|plays|playcount|menge|(购买)?数量|次数",),
    "time": (
        "timestamp|时间戳",
        "datetime|date|日期",
        "time|ts|datum|时间|時間",
        "(invoice|order|purchase|event|transaction|review|unixreview|rating|click|visit)"
        "(date|time|timestamp|datetime)|createdat|(购买|下单|订单|交易|评分|评论|行为)(时间|日期)",
        "tdat",
    ),
    "name": (f"({_ITEM}){_NAME}|书名|片名|品名", "title|标题", "name|名称", "description", _ITEM),
    "split": ("split|划分",),
}


# These may also be the items, or a film's genre, so they are no sign of a header.
_EVENT = "(event|action|behaviou?r|interaction|activity)(type|name)?|(行为|事件|操作)(类型)?"

ROLES = (*_NAMES, "event")
ROUNDED_ID = r"^\d([.,]\d+)?[Ee]\+\d\d$"  # what a spreadsheet makes of a long number


def asked(reading: Reading) -> dict[str, str | int]:
    """The columns that options name, by role."""
    given = {role: getattr(reading, f"{role}_column", None) for role in ROLES}
    return {role: column for role, column in given.items() if column is not None}


def score(row: Sequence[str], reading: Reading) -> int:
    """How much a row looks like a header: the number of its cells that name a column of ours."""
    wanted = {_plain(str(name)) for name in asked(reading).values() if not str(name).isdecimal()}
    cells = {_plain(cell) for cell in row if len(cell) < 80}
    return sum(cell in wanted or cell == "id" or bool(_ranks(cell)) for cell in cells if cell)


def may_be(role: str, name: str) -> bool:
    return role in _ranks(_plain(name))


def names_events(name: str) -> bool:
    return bool(re.fullmatch(_EVENT, _plain(name)))


def names_only_items(name: str) -> bool:
    """As product_name does. A bare name or title may be the customer's, or the review's."""
    return _ranks(_plain(name)).get("name") == 0


def filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def listed(row: Sequence[str]) -> str:
    return ", ".join(map(quoted, row[:20])) + (", ..." if len(row) > 20 else "")


def by_option(label: str, names: Sequence[str], wanted: Mapping[str, str | int]) -> dict[str, int]:
    found = {}
    for role, column in wanted.items():
        text = str(column)
        matches = [n for n, name in enumerate(names) if name.strip() == text.strip()] or [
            n for n, name in enumerate(names) if _plain(name) == _plain(text) != ""
        ]
        if not matches and text.isdecimal() and 1 <= int(text) <= len(names):
            matches = [int(text) - 1]
        if len(matches) != 1:
            cause = f"has {'more than one' if matches else 'no'} column {quoted(text)}"
            raise which(f"{label} {cause}.", [role], names)
        found[role] = matches[0]
    return found


def by_name(
    label: str, names: Sequence[str], found: dict[str, int], needed: Sequence[str]
) -> dict[str, int]:
    """`found`, and each other role that one column suits best. A `needed` one may not tie."""
    found = dict(found)
    for role in [role for role in _NAMES if role not in found]:
        free = (
            (n, _ranks(_plain(name))) for n, name in enumerate(names) if n not in found.values()
        )
        ranks = {n: of_name[role] for n, of_name in free if role in of_name}
        best = [n for n, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) == 1:
            found[role] = best[0]
        elif best and role in needed:
            rivals = " or ".join(quoted(names[n]) for n in best[:4])
            raise which(f"In {label}, the {role} may be column {rivals}.", [role], names)
    return found


def which(
    summary: str, roles: Sequence[str], names: Sequence[str], or_else: str = ""
) -> NbkitError:
    options = joined(" and ", (option(f"{role}_column") for role in roles))
    remedy = message("Give {}: a name, or a number from 1.{}", options, or_else)
    return error("ambiguous-data", summary, remedy, columns=listed(names))


def _plain(name: str) -> str:
    name = re.sub(r":(token|float)(_seq)?$", "", name.strip())  # RecBole's types
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(maxsize=4096)
def _ranks(plain: str) -> dict[str, int]:
    return {
        role: rank
        for role, patterns in _NAMES.items()
        for rank, pattern in reversed(list(enumerate(patterns)))
        if re.fullmatch(pattern, plain)
    }
