"""Dask owns the parallelism, so the libraries under it get none."""

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def use_one_thread_per_task() -> None:
    """For a process that was started without `ONE_THREAD` in its environment."""
    import cv2
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(0)
    threadpool_limits(1)
