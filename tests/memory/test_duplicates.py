import pytest

from fleet.memory.duplicates import repeats

LONG = "{} was the cheapest of the vendors that we looked at for the new data warehouse, at {} a seat each month."


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("acme costs 1200 dollars", "Acme costs 1,200 dollars."),
        (
            "Acme revenue grew by 12% in 2024, driven mainly by cloud sales.",
            "Acme's revenue grew 12% in 2024, driven by cloud.",
        ),
        ("In 2024, Acme sold 900 anvils.", "Acme sold 900 anvils in 2024."),
        ("Support is by email. Acme costs 40 euros.", "Acme costs 40 euros. Support is by email."),
        ("Acme costs 40 euros.", "Acme costs 40 euros. Support is by email."),
        ("目前星河软件的价格是每月299元！", "星河软件价格是每月299元。"),
    ],
)
def test_another_phrasing_is_a_duplicate(new, old):
    assert repeats(new, old)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (LONG.format("Acme", "$40"), LONG.format("Globex", "$40")),
        (LONG.format("acme", "$40"), LONG.format("globex", "$40")),
        (LONG.format("Acme", "$40"), LONG.format("Acme Cloud", "$40")),
        (LONG.format("Vendor A", "$40"), LONG.format("Vendor B", "$40")),
        (LONG.format("Acme", "$40"), LONG.format("Acme", "$4.0")),
        (LONG.format("Acme", "$40"), LONG.format("Acme", "€40")),
        (LONG.format("Acme", "$40"), LONG.format("Acme", "$40k")),
        (LONG.format("Acme", "forty"), LONG.format("Acme", "forty-five")),
        (LONG.format("Acme", "twenty"), LONG.format("Acme", "twenty thirty")),
        ("The margin of Acme last year came to 5%.", "The margin of Acme last year came to -5%."),
        ("Sales at Acme rose sharply last year.", "Sales at Acme fell sharply last year."),
        ("Acme is certified for use in hospitals.", "Acme is not certified for use in hospitals."),
        ("The price went from 5 to 7 euros.", "The price went from 7 to 5 euros."),
        ("tea is cheaper than coffee", "coffee is cheaper than tea"),
        ("Globex bought Acme in 2020.", "Globex was bought by Acme in 2020."),
        (
            "Is Acme listed abroad? Yes. Is Globex listed abroad? No.",
            "Is Acme listed abroad? No. Is Globex listed abroad? Yes.",
        ),
        ("华为去年的营收增长了百分之十，主要来自手机业务。", "小米去年的营收增长了百分之十，主要来自手机业务。"),
        ("华为去年的营收增长了百分之十。", "华为去年的营收增长了百分之十五。"),
        ("该产品支持离线使用和自动备份。", "该产品不支持离线使用和自动备份。"),
    ],
)
def test_another_entity_figure_or_claim_is_not(first, second):
    assert not repeats(first, second)
    assert not repeats(second, first)


def test_a_further_sentence_is_news():
    assert not repeats("Acme costs 40 euros. Support is by email.", "Acme costs 40 euros.")
