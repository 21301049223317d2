"""Where processes go on a cluster, and what is refused before any starts."""

import shutil
from collections import Counter
from contextlib import closing

import pytest
from helpers import free_port, noise
from live import RedisServer

import pacecar
from pacecar import config
from pacecar.cluster import broadcast, relay
from pacecar.cluster.broadcast import Stamp
from pacecar.cluster.link import Link, Wiring
from pacecar.cluster.placement import Placement
from pacecar.cluster.site import Machine, Site
from pacecar.core.access import Access

MACHINES = [
    Machine("head", "", 8, 32 * 10**9, 2),
    Machine("big", "", 32, 64 * 10**9, 0),
    Machine("spot", "", 16, 32 * 10**9, 0, role="actor"),
]
SITE = Site(MACHINES, clustered=True, redis="redis://head")

needs_redis = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs a Redis server")


def resolve(site=SITE, **given):
    return config.resolve("ppo", None, None, noise("ppo", "grey") | given, site)[0]


def test_learners_go_to_gpus_shards_sit_apart_and_actors_fill_the_rest():
    settings = resolve(learners=2)
    assert (settings.elastic, settings.shards, SITE.on_gpu(settings)) == (True, 4, True)
    placement = Placement(settings, True, MACHINES, [])
    assert [placement.choose("learner").id for _ in range(2)] == ["head", "head"]
    assert placement.choose("learner") is None
    assert [placement.choose("shard").id for _ in range(2)] == ["big", "head"]
    room = placement.room_for_actors()
    actors = [placement.choose("actor").id for _ in range(room)]
    assert {*actors[:3]} == {"head", "big", "spot"}
    assert Counter(actors) == {"head": 3, "big": 31, "spot": 16}


def test_a_machine_that_fell_silent_comes_last():
    placement = Placement(resolve(), False, MACHINES, [], suspects=["big"])
    assert [placement.choose("shard").id for _ in range(2)] == ["head", "head"]


def test_a_run_grows_only_as_far_as_its_shards_can_take():
    most = resolve(replay_memory="3GB").max_actors
    assert resolve(replay_memory="3GB", actors=most, shards=4, wait_for_machines=True)
    with pytest.raises(pacecar.InputError, match="may not hold the chunks in flight"):
        resolve(replay_memory="3GB", actors=most + 1, shards=4, wait_for_machines=True)
    assert not resolve(actors=10).elastic


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"actors": 60}, "only 56 of the 60 CPUs for actors"),
        ({"learners": 4}, "only 2 of the 4 GPUs for learners"),
        ({"serial": True}, "takes no --learners, --address or --redis"),
        ({"learners": 2, "actors": 2, "envs": 6}, "among 2 learners"),
    ],
)
def test_what_a_cluster_lacks_is_named(given, cause):
    with pytest.raises(pacecar.InputError, match=cause):
        resolve(**given)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"address": "127.0.0.1:{port}"}, "no Ray cluster answers"),
        ({"address": "127.0.0.1"}, "expected HOST:PORT"),
        ({"address": "ray://127.0.0.1:{port}"}, "ray job submit"),
        ({"redis": "127.0.0.1:{port}"}, "cannot use Redis.*refused"),
        ({"redis": "http://:sesame@127.0.0.1:{port}"}, "takes a URL such as"),
    ],
)
def test_a_wrong_address_is_refused_at_once(where, cause):
    where = {key: value.format(port=free_port()) for key, value in where.items()}
    with pytest.raises(pacecar.InputError, match=cause) as refusal:
        pacecar.train("ppo", **where)
    assert "sesame" not in str(refusal.value)


@needs_redis
def test_redis_gets_its_password_from_a_file(tmp_path, monkeypatch):
    with closing(RedisServer(password="a/b@c")) as server:
        bare = server.url.rpartition("@")[2]
        with pytest.raises(pacecar.InputError, match="wants another password"):
            relay.checked_url(bare)
        (tmp_path / "secret").write_text("a/b@c\r\n")
        monkeypatch.setenv("PACECAR_REDIS_PASSWORD_FILE", "secret")
        assert relay.checked_url(bare) == f"redis://:a%2Fb%40c@{bare}"


@needs_redis
def test_the_newest_weights_win_even_over_a_replaced_learner_that_lives_on():
    with closing(RedisServer()) as server:
        wiring = Wiring(f"pacecar-{free_port()}", "127.0.0.1:1", Access(""), server.url)
        with closing(relay.Relay(Link(wiring, 0))) as machine:
            for stamp, newest in (((1, 7), (1, 7)), ((2, 3), (2, 3)), ((1, 8), (2, 3))):
                with closing(relay.Publisher(server.url, wiring.name)) as publisher:
                    publisher.publish(Stamp(*stamp), bytes(stamp))
                assert not publisher.trouble
                machine.turn()
                loaded = []
                assert broadcast.Subscription(wiring.weights, loaded.append).refresh() == newest[1]
                assert loaded == [bytes(newest)]
            assert server.client.xlen(wiring.name) == 1 < server.client.ttl(wiring.name)
