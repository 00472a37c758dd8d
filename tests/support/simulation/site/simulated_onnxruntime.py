"""Simulate ONNX Runtime's CUDA provider by running its CPU provider on simulated GPU memory."""

import ctypes
from types import SimpleNamespace

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class CudaSession:
    def __init__(self, session, stream):
        self._session, self._stream = session, stream
        self.get_outputs = session.get_outputs

    def get_providers(self):
        return [CUDA, CPU]

    def io_binding(self):
        binding = self._session.io_binding()

        def on_device(bind):
            def checked(name, memory, _, *tensor):
                assert memory == "cuda"
                bind(name, "cpu", 0, *tensor)

            return checked

        binders = (on_device(binding.bind_input), on_device(binding.bind_output))
        return SimpleNamespace(on_cpu=binding, bind_input=binders[0], bind_output=binders[1])

    def run_with_iobinding(self, binding):
        """Like the real provider, it works in its user's stream and waits for it."""
        assert ctypes.CDLL("libcuda.so.1").cuStreamSynchronize(ctypes.c_void_p(self._stream)) == 0
        self._session.run_with_iobinding(binding.on_cpu)


def add_cuda_provider(onnxruntime):
    real = onnxruntime.InferenceSession

    def open_session(model, options=None, providers=None, **others):
        if not (providers and providers[0][0] == CUDA):
            return real(model, options, providers, **others)
        stream = int(providers[0][1]["user_compute_stream"])
        return CudaSession(real(model, options, [CPU], **others), stream)

    onnxruntime.InferenceSession = open_session
    onnxruntime.get_available_providers = lambda: [CUDA, CPU]
    onnxruntime.preload_dlls = lambda: None
