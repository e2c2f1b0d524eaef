"""Times ops, backward nodes and named regions on the host, and kernels on the GPU.

Every figure is measured. An op on the GPU only queues its work, which is then fused with that of
others. So GPU time is given for kernels and for regions, and never for an op.
"""

from webml.profiler._recording import record_function
from webml.profiler._session import (
    ProfilerAction,
    ProfilerActivity,
    profile,
    schedule,
    supported_activities,
    tensorboard_trace_handler,
)

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]
