"""Reverb on the workload of replay.py: a server in another process, and the same chunks."""

import multiprocessing
import sys

import numpy as np
import psutil
import reverb
import tensorflow as tf
import timing

TABLE = "chunks"


def server(pipe, capacity):
    selectors, limiter = reverb.selectors, reverb.rate_limiters.MinSize(1)
    table = reverb.Table(TABLE, selectors.Uniform(), selectors.Fifo(), capacity, limiter)
    running = reverb.Server([table])
    pipe.send(running.port)
    running.wait()


def through_a_dataset(client, example, batch, seconds):
    dataset = reverb.TrajectoryDataset(
        client.server_address,
        TABLE,
        dtypes={name: tf.as_dtype(field.dtype) for name, field in example.items()},
        shapes={name: tf.TensorShape(field.shape) for name, field in example.items()},
        max_in_flight_samples_per_worker=2 * batch,
    )
    batches = iter(dataset.batch(batch).prefetch(1))
    next(batches)
    return timing.rate(lambda: next(batches), batch * len(example["reward"]), seconds)


def main(path, steps_held, batch, seconds):
    saved = dict(np.load(path))
    chunks = [dict(zip(saved, rows, strict=True)) for rows in zip(*saved.values(), strict=True)]
    rollout, context = len(chunks[0]["reward"]), multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=server, args=[theirs, steps_held // rollout], daemon=True)
    process.start()
    client, memory = reverb.Client(f"localhost:{ours.recv()}"), psutil.Process(process.pid)
    empty = memory.memory_info().rss

    with client.trajectory_writer(num_keep_alive_refs=1) as writer:

        def insert():  # a chunk as one of its steps, so that it costs one call
            for chunk in chunks:
                writer.append(chunk)
                writer.create_item(TABLE, 1, {name: writer.history[name][-1] for name in chunk})
            writer.end_episode()

        for _ in range(steps_held // rollout // len(chunks)):
            insert()
        result = {"bytes_a_step": round((memory.memory_info().rss - empty) / steps_held)}
        result["inserts"] = timing.rate(insert, len(chunks) * rollout, seconds)

    by_dataset = through_a_dataset(client, chunks[0], batch, seconds)
    by_client = timing.rate(
        lambda: list(client.sample(TABLE, batch, emit_timesteps=False)), batch * rollout, seconds
    )
    timing.report(result | {"decoded_samples": max(by_dataset, by_client)}, "dm-reverb")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
