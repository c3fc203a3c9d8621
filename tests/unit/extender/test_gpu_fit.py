"""Which cards and tiles a pod gets, or why it gets none."""

import pytest

from extender.gpu.cards import cards_of
from extender.gpu.fit import fit
from extender.gpu.grant import annotations_of, grant_in
from extender.gpu.wish import Lists, NoFitError, wish_of
from tests.unit.extender.gpu_builders import card, gpu_node, gpu_pod

BOTH_LISTS = Lists(allow=True, deny=True)
PAIR = {"i915": 2, "tiles": 2}
LINKED = {"gas-allocate-xelink": "true"}


class Host:
    def __init__(self, lists=BOTH_LISTS, balanced="", **node):
        self.cards, self.held = cards_of(gpu_node(**node)), []
        self.lists, self.balanced = lists, balanced

    def grant(self, *containers, annotations=None):
        wish = wish_of(gpu_pod(*containers, annotations=annotations), self.lists)
        self.held.append(grant := fit(wish, self.cards, self.held, self.balanced))
        written = annotations_of(grant)
        assert grant_in(gpu_pod(*containers, annotations=written)) == grant, (
            "a restart reads it back"
        )
        return written

    def cards_for(self, *containers, **fields):
        return self.grant(*containers, **fields)["gas-container-cards"]

    def tiles_for(self, *containers, **fields):
        return self.grant(*containers, **fields)["gas-container-tiles"]

    def refusal(self, *containers, **fields):
        with pytest.raises(NoFitError) as caught:
            self.grant(*containers, **fields)
        return str(caught.value)


def test_what_fits_the_node_but_no_card_is_refused_by_name():
    host = Host()
    assert [host.cards_for(card(600)) for _ in range(2)] == ["card0", "card1"]
    assert (
        host.refusal(card(600))
        == "node(s) had too few cards with 600 gpu.intel.com/millicores free"
    )
    assert host.cards_for(card(400)) == "card0"


def test_the_annotations_have_a_slot_for_each_container():
    written = Host(cards=3).grant({"i915": 2, "tiles": 4, "millicores": 2001}, {}, card())
    assert written == {
        "gas-container-cards": "card0,card1||card2",
        "gas-container-tiles": "card0:gt0+gt1,card1:gt0+gt1||",
    }


def test_cards_go_in_the_order_of_their_names_as_text_from_either_label():
    assert Host(labels={"gpu-numbers": "2.10"}).cards_for(card()) == "card10"
    assert Host(labels={"gpu-numbers": "", "cards": "card3.card1"}).cards_for(card()) == "card1"
    split = {"gpu-numbers": "5.1", "gpu-numbers2": "Z2.", "gpu-numbers3": "Z7"}
    assert Host(labels=split).cards.names == ("card12", "card5", "card7")
    assert "gpu-numbers" in Host(labels={"gpu-numbers": ""}).refusal(card())


def test_quantities_are_exact():
    host = Host(cards=1, **{"memory.max": 2**60 + 1})
    assert host.cards_for({"i915": 1, "memory.max": "1Ei"}) == "card0"
    assert "memory.max" in host.refusal({"i915": 1, "memory.max": 2})
    assert host.cards_for({"i915": "1000m", "memory.max": 1, "millicores": "1k"}) == "card0"


@pytest.mark.parametrize(
    ("containers", "annotations", "cause"),
    [
        ([card(1001)], {}, "less than 1001 gpu.intel.com/millicores"),
        ([card(vram=1)], {}, "no gpu.intel.com/vram"),
        ([{"xe": 1}], {}, "no gpu.intel.com/xe"),
        ([{"i915": 3}], {}, "fewer than 3 cards, which gpu.intel.com/i915"),
        ([{"i915": "1e18"}], {}, "gpu.intel.com/i915"),
        ([card("500m")], {}, "gpu.intel.com/millicores is '500m'"),
        ([card("-1")], {}, "gpu.intel.com/millicores is '-1'"),
        ([card("many")], {}, "gpu.intel.com/millicores is 'many'"),
        ([{"millicores": 5}], {}, "gpu.intel.com/millicores without"),
        ([{"i915": 1, "xe": 1}], {}, "both"),
        ([{"i915": 2, "tiles": 1}], {}, "fewer gpu.intel.com/tiles"),
        ([card(), card()], {"gas-same-gpu": "c0"}, "two or more"),
        ([card(), card()], {"gas-same-gpu": "c0,c0"}, "two or more"),
        ([card(), card()], {"gas-same-gpu": "c0,c9"}, "two or more"),
        ([card(), {"i915": 2}], {"gas-same-gpu": "c0,c1"}, "exactly one gpu.intel.com/i915"),
        ([card(), card(tiles=1)], {"gas-same-gpu": "c0,c1"}, "gpu.intel.com/tiles"),
        ([card(), card(i915_monitoring=1)], {"gas-same-gpu": "c0,c1"}, "i915_monitoring"),
        ([card(), card()], {"gas-same-gpu": "c0,c1", **LINKED}, "exclude each other"),
        ([card(tiles=1)], LINKED, "even number"),
        ([{"i915": 2, "tiles": 4}], LINKED, "as many gpu.intel.com/tiles"),
        ([PAIR], LINKED, "gpu.intel.com/tiles with an Xe Link"),
    ],
)
def test_an_impossible_request_names_its_cause(containers, annotations, cause):
    assert cause in Host().refusal(*containers, annotations=annotations)


def test_monitoring_takes_no_card():
    assert not wish_of(gpu_pod({"i915_monitoring": 1}), Lists()).wants_cards
    assert Host(i915_monitoring=1).cards_for(card(i915_monitoring=1)) == "card0"


def test_the_lists_count_only_when_they_are_enabled():
    lists = {"gas-allow": "card1, card2", "gas-deny": "card1"}
    assert Host(cards=3).cards_for(card(), annotations=lists) == "card2"
    assert Host(Lists(allow=True), cards=3).cards_for(card(), annotations=lists) == "card1"
    assert Host(Lists(), cards=3).cards_for(card(), annotations=lists) == "card0"
    assert "excluded by the pod" in Host().refusal(card(), annotations=lists)


def test_containers_that_share_a_card_go_first_and_together():
    same = {"gas-same-gpu": "c1,c2"}
    assert (
        Host().cards_for(card(500), card(400), card(400), annotations=same) == "card1|card0|card0"
    )
    assert "1200" in Host().refusal({}, card(600), card(600), annotations=same)


def test_a_single_numa_node_is_found_past_a_first_that_is_too_small():
    host = Host(cards=3, labels={"numa-gpu-map": "0-0_1-1.2"})
    single = {"gas-allocate-single-numa": "true"}
    assert host.cards_for({"i915": 2}) == "card0,card1"
    assert host.cards_for({"i915": 2}, annotations=single) == "card1,card2"
    partly = Host(cards=3, labels={"numa-gpu-map": "0-0"})
    assert "one NUMA node" in partly.refusal({"i915": 2}, annotations=single)
    assert "one NUMA node" in host.refusal({"i915": 3}, annotations=single)


def test_links_count_devices_in_numerical_order_and_each_tile_is_given_once():
    labels = {"gpu-numbers": "2.3.10", "xe-links": "0.1-2.0_1.0-2.0_1.1-0.0_9.0-0.0_junk"}
    host = Host(cards=3, labels=labels)
    assert host.tiles_for(PAIR, annotations=LINKED) == "card10:gt0,card2:gt1"
    assert host.tiles_for(PAIR, annotations=LINKED) == "card2:gt0,card3:gt1"
    assert "Xe Link" in host.refusal(PAIR, annotations=LINKED)


def test_disabled_cards_and_their_groups_take_no_pod():
    groups = {"pci-groups": "0.1_2.3"}
    assert (
        Host(cards=4, labels=groups, orders={"gas-disable-card0": "x"}).cards_for(card()) == "card1"
    )
    widened = Host(cards=4, labels=groups, orders={"gas-disable-card1": "PCI_GROUP"})
    assert widened.cards_for(card()) == "card2"


@pytest.mark.parametrize("order", ["gas-tile-disable-card0_gt0", "gas-tile-deschedule-card0_gt0"])
def test_a_disabled_tile_counts_as_used_but_only_once(order):
    host = Host(orders={order: "true"})
    assert host.tiles_for(card(tiles=2)) == "card1:gt0+gt1"
    assert host.tiles_for(card(tiles=1)) == "card0:gt1"
    assert "tiles" in host.refusal(card(tiles=1))

    busy = Host(cards=1)
    busy.grant(card(tiles=1))
    busy.cards = cards_of(gpu_node(cards=1, orders={order: "true"}))
    assert busy.tiles_for(card(tiles=1)) == "card0:gt1"


def test_the_preferred_card_and_tile_go_first_unless_cards_are_balanced():
    orders = {"gas-prefer-gpu": "card2", "gas-tile-preferred-card2": "gt1"}
    host = Host(cards=3, orders=orders)
    assert host.tiles_for(card(1000, tiles=1)) == "card2:gt1"
    assert host.cards_for(card()) == "card1", "it changed places with the first"
    balanced = Host(balanced="millicores", cards=3, orders=orders)
    assert [balanced.cards_for(card(m)) for m in (300, 100, 200, 50)] == [
        "card0",
        "card1",
        "card2",
        "card1",
    ]


def test_forged_annotations_hold_no_more_than_the_pod_requests():
    forged = {
        "gas-container-cards": "card0|card1|x",
        "gas-container-tiles": "card0:gt0|card1:gt0+gt1+gtx",
    }
    nothing, (share,) = grant_in(gpu_pod({}, card(tiles=1), annotations=forged))
    assert (nothing, share.tiles) == ((), (0,))
