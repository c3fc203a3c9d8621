"""The shared watch, on pages that a stand-in for the client gives."""

import asyncio
import json
from types import SimpleNamespace

from kube.objects import Object
from kube.serving.feed import Feed


def stored_after_each(listings, keep, key="uid"):
    """Each listing is a list of pages, and each page a list of the objects' metadata."""

    def pages(*_):
        for page in listings.pop(0):
            yield "7", [json.dumps({"metadata": each}).encode() for each in page]

    async def story():
        api, stored, states = SimpleNamespace(undecoded_pages=pages), {}, []
        feed = Feed(api, "/things", "", Object, asyncio.get_running_loop(), key)
        feed.subscribe(keep, stored.__setitem__)
        while listings:
            assert await asyncio.to_thread(feed._list) == "7"
            await feed.synced.wait()
            states.append(dict(stored))
        return states

    return asyncio.run(story())


def named(*names):
    return [{"name": name, "uid": name} for name in names]


def test_a_new_list_removes_what_has_gone_and_an_odd_object_stops_nothing(caplog):
    listings = [[named("a", "odd"), named("b")], [named("b", "c")]]
    assert stored_after_each(listings, lambda raw: "abc".index(raw.metadata.uid)) == [
        {"a": 0, "b": 1},
        {"a": None, "odd": None, "b": 1, "c": 2},
    ]
    assert "ignoring a change of odd" in caplog.text


def test_an_object_that_cannot_be_decoded_has_not_gone():
    names = [f"n{number}" for number in range(250)]
    listings = [[named(*names)], [[{"uid": "n0", "labels": "odd"}]]]
    first, second = stored_after_each(listings, lambda raw: 1)
    assert (first, second) == (dict.fromkeys(names, 1), dict.fromkeys(names) | {"n0": 1})


def test_by_name_an_object_that_was_made_again_replaces_the_old_one():
    listings = [[[{"name": "n", "uid": uid}]] for uid in ("old", "new")] + [[[]]]
    states = stored_after_each(listings, lambda raw: raw.metadata.uid, "name")
    assert states == [{"n": "old"}, {"n": "new"}, {"n": None}]
