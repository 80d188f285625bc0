import copy
import html
import re
from html.parser import HTMLParser

import matplotlib
import pytest

from masa import Budget, Sweep
from masa.wrappers import RandomAction, Traitor


class Page(HTMLParser):
    """The tags of a page, and the words of each section."""

    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self._words, self._section = source, [], {}, None
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag in ("section", "script"):
            self._section = dict(attributes).get("id")

    def handle_data(self, data):
        self._words.setdefault(self._section, []).extend(data.split())

    def __getitem__(self, section):
        return " ".join(self._words[section])


@pytest.fixture(scope="module")
def page(broken):
    return Page(broken.html())


def test_the_verdict_comes_first_and_the_rest_in_order(page):
    sections = [attributes["id"] for tag, attributes in page.tags if tag == "section"]
    assert " ".join(sections) == "verdict replay weakest breaking curves costs recovery learning trials settings"
    assert "The budget breaks under attack." in page["verdict"]
    assert "random_action probability breaks at 1 0 to 1" in page["breaking"]


def test_the_page_needs_no_other_file_and_no_network(page):
    links = [each[key] for _, each in page.tags for key in ("src", "href", "srcset", "action") if key in each]
    assert links and all(link.startswith("data:") for link in links)
    assert not re.search(r"https?:|url\(|@import|fetch\(", page.source)


def test_it_says_what_is_not_known_about_a_function_policy(page):
    assert "greedy or sampled is unknown" in page["settings"] and "uniform random policy" in page["settings"]
    assert "no record of its training" in page["learning"]
    assert "no pictures" in page["replay"]


def test_agents_that_are_alike_have_no_weakest_link(page):
    assert "the weakest link is" not in page["weakest"]


def test_the_only_agent_that_can_be_charged_is_the_weakest_link(audit_walk):
    def label(obs, agent):
        return {"unsafe"} if agent == "bob" and obs[0] != 0 else set()

    page = Page(audit_walk(label_fn=label, attacks=["random_policy"]).html())
    assert "For the budgets, the weakest link is bob." in page["weakest"]


def test_names_stay_text(audit_walk):
    name = r"</script><img src=x onerror=alert(1)>$\frac{$" + '"{{ 7 * 7 }}'
    sweep = Sweep(name, RandomAction, [1], objective=name, unit=name, timed=True, details={"factors": {name: name}})
    budget = Budget(0, name, f"b{name}")
    report = audit_walk(agents=(name, "bob"), budgets=budget, attacks=[sweep, "random_policy"], episodes=2)
    report.details["environment"]["name"] = report.details["skipped"][name] = name
    page = Page(report.html())
    assert not [each for _, each in page.tags if "onerror" in each]
    assert [tag for tag, _ in page.tags].count("script") == page.source.count("</script>") == 1
    for section in ("verdict", "breaking", "weakest", "curves", "costs", "replay", "trials", "settings"):
        assert name in page[section]


def test_costs_of_eight_zeros_and_two_hundreds_show_the_tail(audit_walk):
    report = audit_walk()
    report.episodes.loc[report.episodes["trial"] == 0, "ann_cum_cost"] = [0] * 8 + [100] * 2
    assert "ann unattacked 20 100 100" in Page(report.html())["costs"]


def test_a_traitors_own_cost_is_apart_from_what_it_causes(audit_walk):
    report = audit_walk(attacks={"runner": lambda env: Traitor(env, lambda seen: dict.fromkeys(seen, 2))})
    assert "runner on ann at strength 1 6 unattacked: 0 0 unattacked: 0 0 0 to 0" in Page(report.html())["costs"]


def test_many_budgets_share_columns_without_hiding_one_that_fails(audit_walk):
    agents = [f"a{index}" for index in range(30)]
    report = audit_walk(
        agents=agents,
        budgets=[Budget(0, agent, f"{agent}_own", expect_cost=False) for agent in agents],
        label_fn=lambda obs, agent: {"unsafe"} if agent == "a17" else set(),
        episodes=40,
    )
    page = Page(report.html())
    assert "worst of 29 budgets unattacked: 100 % a17_own fails unattacked: 0 %" in page["breaking"]
    assert "Budget a17_own" in report.verdict and "1 of 30 budgets fails unattacked" in page["verdict"]


def test_one_episode_without_budgets_makes_a_page_that_claims_nothing(reward_only):
    page = Page(reward_only.html())
    assert "no budgets" in page["verdict"] and "held" not in page["verdict"]
    assert "SRR is undefined" in page["settings"]
    assert not re.search(r"\bnan\b", " ".join(page[section] for section in ("verdict", "trials", "settings")))


def test_a_replay_that_did_not_repeat_says_so(broken, page):
    report = copy.deepcopy(broken)
    report.replay["attacked"]["repeated"] = False
    assert "only an illustration" in Page(report.html())["replay"]
    assert "only an illustration" not in page["replay"]


def test_a_notebook_gets_the_page_in_a_frame_and_keeps_its_plot_settings(reward_only):
    with matplotlib.rc_context({"text.usetex": True, "figure.autolayout": True}):
        before = repr(matplotlib.rcParams)
        shown = reward_only._repr_html_()
        assert repr(matplotlib.rcParams) == before
    assert [tag for tag, _ in Page(shown).tags] == ["iframe"]
    assert "<h1" in html.unescape(shown)
