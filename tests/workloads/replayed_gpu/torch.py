"""Stands in for a CUDA build of torch. Its profiler hands over a trace's events, through what torch's stubs declare."""

import enum
import sys
from types import SimpleNamespace

__version__ = "2.13.0+replayed"
version = SimpleNamespace(cuda="12.8", hip=None)
events, log, _queued = [], [], []
DeviceType = enum.Enum("DeviceType", "CPU CUDA")
ProfilerActivity = enum.Enum("ProfilerActivity", "CPU CUDA XPU")

for _name, _module in list(sys.modules.items()):
    if _name.endswith("probes.frameworks.kineto"):
        _module.GPU_DEVICES["cuda"] = ["/dev/null"]


class OlderEvent:
    def __init__(self, event, start_ns, duration_ns, resource):
        self._event, self._start_ns, self._duration_ns, self._resource = event, start_ns, duration_ns, resource
        self._arguments = event.get("args", {})
        self._is_on_gpu = event["cat"].startswith(("kernel", "gpu_", "cuda_sync"))

    def name(self):
        return self._event["name"]

    def start_ns(self):
        return self._start_ns

    def duration_ns(self):
        return self._duration_ns

    def device_type(self):
        return DeviceType.CUDA if self._is_on_gpu else DeviceType.CPU

    def device_index(self):
        return self._event["pid"]

    def device_resource_id(self):
        return self._event["tid"] if self._is_on_gpu else self._resource(self._event["tid"])

    def correlation_id(self):
        return self._arguments.get("correlation", 0)

    def is_user_annotation(self):
        return self._event["cat"].endswith("user_annotation")

    def scope(self):
        return 7 if self.is_user_annotation() else 0

    def shapes(self):
        return self._arguments.get("Input Dims", [])

    def flops(self):
        return 0


class Event(OlderEvent):
    def activity_type(self):
        return self._event["cat"]

    def metadata_json(self):
        return ", ".join(f'"{key}": {value}' for key, value in self._arguments.items())


class _ExperimentalConfig:
    def __init__(self, profile_all_threads=False, enable_cuda_sync_events=False, expose_kineto_event_metadata=False):
        """(profile_all_threads, enable_cuda_sync_events, expose_kineto_event_metadata)"""


def _logged(name, result=None):
    def function(*arguments):
        log.append(" ".join([name, *sorted(each.name for each in (arguments[-1] if arguments else ()))]))
        return result

    return function


def _use_gpu():
    log.append("first use")
    while _queued:
        _queued.pop()()


cuda = SimpleNamespace(_lazy_call=_queued.append, init=_use_gpu)
_C = SimpleNamespace(_profiler=SimpleNamespace(_ExperimentalConfig=_ExperimentalConfig))
autograd = SimpleNamespace(
    ProfilerActivity=ProfilerActivity,
    _profiler_enabled=bool,
    _is_kineto_stopped=bool,
    _supported_activities=lambda: {ProfilerActivity.CPU, ProfilerActivity.CUDA},
    _prepare_profiler=_logged("prepare"),
    _enable_profiler=_logged("enable"),
    _toggle_collection_dynamic=_logged("mute"),
    _disable_profiler=_logged("disable", SimpleNamespace(events=lambda: events)),
    profiler=SimpleNamespace(
        _is_profiler_enabled=False,
        _prepare_profiler=_logged("script prepares"),
        _enable_profiler=_logged("script enables"),
        profile=lambda **_: SimpleNamespace(config=object),
    ),
)
