"""Small programs that use TVM in every way that a profiler could disturb."""

import ctypes
import threading
from collections import Counter

import numpy as np
import tvm
import tvm_ffi
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

from tests.models import writable_view

N = 16
V = R.Tensor((N,), "float32")


@I.ir_module
class Models:
    @T.prim_func(private=True, s_tir=True)
    def scale(x: T.Buffer(N), y: T.Buffer(N)):
        for i in range(N):
            y[i] = x[i] * T.float32(0.75) + T.float32(0.1)

    @T.prim_func(private=True, s_tir=True)
    def bump(x: T.Buffer(N)):
        for i in range(N):
            x[i] = x[i] + T.float32(1)

    @T.prim_func(private=True, s_tir=True)
    def pick(x: T.Buffer(N), at: T.Buffer((1,), "int64"), y: T.Buffer(N)):
        for i in range(N):
            y[i] = x[i] + x[at[0]]

    @R.function
    def pure(x: V):
        return R.call_tir(Models.scale, (R.call_tir(Models.scale, (x,), V),), V)

    @R.function
    def in_place(x: V):
        return R.call_tir_inplace(Models.bump, (x,), [0], V)

    @R.function
    def on_a_temporary(x: V):
        y = R.call_tir(Models.scale, (x,), V)
        return R.call_tir_inplace(Models.bump, (y,), [0], V)

    @R.function
    def data_dependent(x: V, at: R.Tensor((1,), "int64")):
        return R.call_tir(Models.pick, (x, at), V)

    @R.function
    def branch(x: V, flag: R.Tensor((), "bool")):
        if flag:
            y = R.call_tir_inplace(Models.bump, (x,), [0], V)
        else:
            y = R.call_tir(Models.scale, (x,), V)
        return y

    @R.function(pure=False)
    def stateful(x: V, cache: R.Any):
        y = R.call_tir(Models.scale, (x,), V)
        _ = R.call_packed("vm.builtin.attention_kv_cache_append", cache, y)
        return y


@I.ir_module
class Kernels:
    @T.prim_func(s_tir=True)
    def accumulate(x: T.Buffer(N), y: T.Buffer(N)):
        for i in range(N):
            y[i] = y[i] + x[i] * T.float32(0.5)

    @T.prim_func(s_tir=True)
    def advance(x: T.Buffer(N), at: T.Buffer((1,), "int64")):
        x[at[0]] = x[at[0]] - T.float32(1)
        at[0] = at[0] + T.int64(1 << 40)

    @T.prim_func(s_tir=True)
    def poke(p: T.handle("float32")):
        x = T.decl_buffer((N,), "float32", data=p)
        x[3] = x[3] + T.float32(1)


class World:
    """The user's tensors, handles and results. `calls` is what each action says that it runs."""

    def __init__(self, executable, library, seed):
        random = np.random.default_rng(seed)
        self.executable, self.library = executable, library
        self.tensors = [tvm.runtime.tensor(random.random(N, "float32")) for _ in range(3)]
        self.at = tvm.runtime.tensor(np.zeros(1, "int64"))
        self.cache = tvm.get_global_func("vm.builtin.attention_kv_cache_create")(
            self.tensors[0], tvm_ffi.Shape([N]), 0
        )
        self.appended = 0
        self.vm = relax.VirtualMachine(executable, tvm.cpu())
        self.earlier = self.vm["pure"], library["accumulate"]
        self.vm.save_function("data_dependent", "saved_data_dependent", self.tensors[1], self.at)
        self.vm.save_function("in_place", "saved_in_place", self.tensors[2])
        self.results, self.calls = [], Counter()

    def do(self, action, a, b, number):
        self.at.copyfrom(np.array([number % N]))
        result, calls = action(self, self.tensors[a], self.tensors[b], number)
        self.results.append(result)
        self.calls.update(calls)
        self.at.copyfrom(np.array([1 << 40]))  # A repeat that read this would crash.

    def state(self):
        shape = tvm_ffi.Shape([N * self.appended])
        cached = tvm.get_global_func("vm.builtin.attention_kv_cache_view")(self.cache, shape)
        tensors = [*self.tensors, self.at, cached, *(r for r in self.results if r is not None)]
        return [tensor.numpy().tobytes() for tensor in tensors]

    def pure(self, x, y, number):
        return self.vm["pure"](x), {"scale": 2}

    def in_place(self, x, y, number):
        return self.vm["in_place"](x), {"bump": 1}

    def on_a_temporary(self, x, y, number):
        return self.vm["on_a_temporary"](x), {"scale": 1, "bump": 1}

    def data_dependent(self, x, y, number):
        return self.vm["data_dependent"](x, self.at), {"pick": 1}

    def branch(self, x, y, number):
        flag = tvm.runtime.tensor(np.array(number % 2 == 1))
        return self.vm["branch"](x, flag), {"bump" if number % 2 else "scale": 1}

    def stateful(self, x, y, number):
        self.appended += 1
        return self.vm["stateful"](x, self.cache), {"scale": 1}

    def saved_data_dependent(self, x, y, number):
        return self.vm["saved_data_dependent"](), {"pick": 1}

    def saved_in_place(self, x, y, number):
        self.vm.time_evaluator("saved_in_place", tvm.cpu(), number=number + 1)()
        return None, {"bump": number + 2}

    def set_input(self, x, y, number):
        self.vm.set_input("in_place", x)
        self.vm.invoke_stateful("in_place")
        return self.vm.get_outputs("in_place"), {"bump": 1}

    def earlier_handles(self, x, y, number):
        model, kernel = self.earlier
        kernel(model(x), y)
        return None, {"scale": 2, "accumulate": 1}

    def kernel(self, x, y, number):
        self.library["accumulate"](self.vm["pure"](x), writable_view(y))
        return None, {"scale": 2, "accumulate": 1}

    def kernel_evaluator(self, x, y, number):
        self.library.time_evaluator("accumulate", tvm.cpu(), 2, number + 1)(self.vm["pure"](x), y)
        return None, {"scale": 2, "accumulate": 1 + 2 * (number + 1)}

    def own_index(self, x, y, number):
        self.library["advance"](x, self.at)
        return None, {"advance": 1}

    def pointer(self, x, y, number):
        self.library["poke"](ctypes.c_void_p(x.data_ptr()))
        return None, {"poke": 1}

    def threads(self, x, y, number):
        def work(tensor):
            vm = relax.VirtualMachine(self.executable, tvm.cpu())
            for _ in range(number):
                vm["in_place"](tensor)
                vm["pure"](tensor)

        threads = [threading.Thread(target=work, args=(tensor,)) for tensor in self.tensors]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return None, {"bump": 3 * number, "scale": 6 * number}


ACTIONS = [
    *(World.pure, World.in_place, World.on_a_temporary, World.data_dependent, World.branch),
    *(World.stateful, World.saved_data_dependent, World.saved_in_place, World.set_input),
    *(World.earlier_handles, World.kernel, World.kernel_evaluator, World.own_index),
    *(World.pointer, World.threads),
]
