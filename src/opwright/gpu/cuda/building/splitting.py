"""The host's half of a CUDA source, and the device's. nvcc takes minutes over PyTorch's headers, so it gets none."""

import re
from collections.abc import Iterable, Iterator

from opwright.gpu.cuda.building.declarations import Declaration, Source

_INCLUDE = re.compile(r"^#include <(.*)>", re.MULTILINE)
_DEVICE_HEADERS = re.compile(
    r"cub/|cooperative_groups|mma\.h|cuda_pipeline|cuda_awbarrier|cuda/(barrier|pipeline|ptx)|sm_\d+_|device_(atomic_)?"
    r"functions|CUDAMathCompat|ATen/.*\.cuh|cutlass/|cute/"
)
_HOST_HEADERS = re.compile(
    r"(torch|ATen|c10|pybind11)/|Python\.h|cublas|cudnn|nvToolsExt|nvtx|(vector|iostream|string|map)$"
)
_SHARED_HEADERS = re.compile(r"c10/(util/(Half|BFloat16|complex|Float8)|macros/)|CUDAMathCompat|ATen/.*(\.cuh|Type\.h)")
_DEVICE_NAMES = frozenset({"cub", "wmma", "nvcuda", "cooperative_groups", "cg"})
_HOST_NAMES = re.compile(
    r"\b(torch|at|c10) :: (?!(Half|BFloat16|\w*Accessor\w*|\w*PtrTraits|acc_type|opmath_type|complex|cuda :: compat)\b)"
    r"|\b(py|pybind11) ::|\bnamespace (torch|at|py)\b|\bTensor\b|\b(cublas|cudnn|PYBIND11_|TORCH_LIBRARY)\w*"
    r"|\bstd :: (vector|string|map|unordered_map|function|mutex|optional|ostream)\b"
)
#: What PyTorch's headers would have brought, by the words that need it.
_BROUGHT = {
    r"\b(Half|BFloat16)\b": ("c10/util/Half.h", "c10/util/BFloat16.h"),
    r"Accessor": ("ATen/core/TensorAccessor.h",),
    r"\bC10_|CUDA_KERNEL_ASSERT": ("c10/macros/Macros.h",),
    r"half": ("cuda_fp16.h",),
    r"bfloat16": ("cuda_bf16.h",),
    r"\bstd\s*::": ("algorithm", "limits", "type_traits", "utility", "array"),
    "": ("cassert", "cfloat", "climits", "cmath", "cstdint", "cstdio"),
}
_NAMESPACES = "namespace c10 {} namespace at { using namespace c10; } namespace torch { using namespace at; }"
_KEYWORDS = frozenset({"const", "volatile", "struct", "typename", "__grid_constant__", "__restrict__", "__restrict"})
#: Each with whether it is cooperative.
_LAUNCHING_BY_ADDRESS = {"cudaLaunchKernel": "false", "cudaLaunchCooperativeKernel": "true"}
_BUILT_IN_TYPES = frozenset({"int", "long", "short", "char", "float", "double", "unsigned", "signed", "bool"})
#: libdevice's code for these works on a float's bits. Each becomes one marked instruction, which can also be widened.
_UNARY = "exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh cbrt"
MARKED_FUNCTIONS = {
    **dict.fromkeys([*_UNARY.split(), "erf", "erfc", "erfinv", "normcdf", "lgamma", "tgamma"], 1),
    **dict.fromkeys(["pow", "atan2", "hypot", "fmod"], 2),
}


def _is_for_device_only(declaration: Declaration) -> bool:
    return "__device__" in declaration.head and "__host__" not in declaration.head


def _parameter_names(kernel: Declaration) -> Iterator[tuple[str, bool]]:
    """Each with whether it is a pack. One that has no name is given one."""
    source = kernel.source
    for number, (first, last) in enumerate(kernel.parameter_spans()):
        words = source.words[first : last + 1]
        words = words[: words.index("[")] if "[" in words else words
        plain = [word for word in words if word not in _KEYWORDS]
        has_name = len(plain) > 1 and words[-1].isidentifier() and plain[-2] != "::"
        if has_name and words[-1] not in _KEYWORDS | _BUILT_IN_TYPES:
            yield words[-1], "." in words
        elif words[-1] == ")":
            yield next(word for word, before in zip(words[1:], words, strict=False) if before == "*"), False
        else:
            source.append(last, f" parameter{number}")
            yield f"parameter{number}", "." in words


def _stub(kernel: Declaration) -> str:
    """The local type's name spells the kernel's, with the arguments of its template."""
    passed = (
        f'::opwright::argument("{name}", {name}){"..." if is_pack else ""}'
        for name, is_pack in _parameter_names(kernel)
    )
    return f"{{ struct OpwrightKernel {{}}; ::opwright::enter(typeid(OpwrightKernel), {{{', '.join(passed)}}}); }}"


def _keep_for_host(declarations: Iterable[Declaration], *, is_inside_type: bool = False) -> None:
    for each in declarations:
        source = each.source
        if "__global__" in each.head:
            if each.body:
                source.replace(each.body, each.last, _stub(each))
        elif _is_for_device_only(each) and (each.parameters or is_inside_type):
            each.remove()
        elif each.is_type:
            _keep_for_host(each.members(), is_inside_type=True)
        elif (not _DEVICE_NAMES.isdisjoint(each.head) and not each.parameters) or "__shared__" in each.head:
            each.remove()
        elif not {"__device__", "__constant__", "__managed__"}.isdisjoint(each.head) and "static" in each.head:
            # The simulator finds a variable of the device by its symbol.
            place = each.first + each.head.index("static")
            source.replace(place, place)


def _rewrite_launches(source: Source) -> None:
    """`kernel<<<configuration>>>(arguments)` becomes `kernel(arguments), launch(configuration)`."""
    words = source.words
    for start in (k for k, word in enumerate(words) if word == "<<<" and words[k - 1] != "operator"):
        k = start + 1
        while k < len(words) and words[k : k + 4] != [">", ">", ">", "("]:
            k = source.closing(k) + 1 if words[k] in "([{" else k + 1
        if k < len(words):
            configuration = source.text[source.tokens[start].end : source.tokens[k].start]
            configuration = re.sub(r"^[ \t]*#.*|\n", " ", configuration, flags=re.MULTILINE)
            source.replace(start, k + 2)
            source.append(source.closing(k + 3), f", ::opwright::launch(__FILE__, __LINE__, {configuration})")


def _rewrite_launches_by_address(source: Source) -> None:
    words = source.words
    for k in (k for k, word in enumerate(words) if word in _LAUNCHING_BY_ADDRESS and words[k + 1] == "("):
        is_cast = words[k + 2] == "(" and "void" in words[k + 2 : source.closing(k + 2)]
        last = source.closing(k + 2) if is_cast else k + 1
        if words[k + 2] in ("reinterpret_cast", "static_cast"):
            last = source.after_angles(k + 3) - 1
        source.replace(
            k, last, f"::opwright::launch_by_address<{_LAUNCHING_BY_ADDRESS[words[k]]}>(__FILE__, __LINE__, "
        )


def host_half(text: str) -> str:
    source = Source(text)
    _keep_for_host(source.declarations())
    _rewrite_launches(source)
    _rewrite_launches_by_address(source)
    return _INCLUDE.sub(lambda found: "" if _DEVICE_HEADERS.search(found[1]) else found[0], source.edited())


def _mark_functions(declaration: Declaration, own_names: set[str]) -> None:
    source, words = declaration.source, declaration.source.words
    for k in range(declaration.body, declaration.last):
        name, before = words[k].removesuffix("f") if words[k] not in MARKED_FUNCTIONS else words[k], words[k - 1]
        if name not in MARKED_FUNCTIONS or words[k + 1] != "(" or words[k] in own_names or before in (".", "->"):
            continue
        if before == "::" and words[k - 2] == "std" and name == words[k]:
            source.replace(k - 3 if words[k - 3] == "::" else k - 2, k, f"::opwright_{name}")
        elif before != "::" and (before in ("return", "else") or not before.isidentifier()):
            source.replace(k, k, f"::opwright_{words[k]}")


def _marked_definitions(text: str) -> Iterator[str]:
    for name, count in MARKED_FUNCTIONS.items():
        if not re.search(rf"\bopwright_{name}f?\b", text):
            continue
        letters = "ab"[:count]
        head = "static __device__ __forceinline__"
        for kind, bits, suffix in (("float", 32, "f"), ("double", 64, "_wide")):
            instruction = f"add.f{bits} %0, %1, %{count}; // opwright {name}"
            operands = ", ".join(f'"{kind[0]}"({letter})' for letter in letters)
            parameters = ", ".join(f"{kind} {letter}" for letter in letters)
            body = f'{kind} r; asm("{instruction}" : "={kind[0]}"(r) : {operands}); return r;'
            yield f"{head} {kind} opwright_{name}{suffix}({parameters}) {{ {body} }}"
        types, given = ", ".join(f"class {each.upper()}" for each in letters), ", ".join(letters)
        parameters = ", ".join(f"{each.upper()} {each}" for each in letters)
        # The real overloads say which type the result has, and whether the call is allowed at all.
        yield (
            f"template <{types}> {head} auto opwright_{name}({parameters}) {{ using R = decltype({name}({given})); "
            f"if constexpr (sizeof(R) == 4 && R(0.5f) > 0) return opwright_{name}f({given}); "
            f"else return opwright_{name}_wide({given}); }}"
        )


def _keep_for_device(declarations: Iterable[Declaration], own_names: set[str]) -> None:
    for each in declarations:
        source = each.source
        is_for_device = not {"__global__", "__device__", "__constant__", "C10_HOST_DEVICE", "C10_DEVICE"}.isdisjoint(
            each.words
        )
        if not is_for_device and _HOST_NAMES.search(" ".join(each.words if each.is_type else each.head)):
            each.remove()
        elif each.is_type:
            _keep_for_device((member for member in each.members() if member.body), own_names)
        elif each.body and each.parameters and ("__global__" in each.head or _is_for_device_only(each)):
            _mark_functions(each, own_names)
        elif (
            each.body
            and each.parameters
            and {"__device__", "constexpr", "C10_HOST_DEVICE", "C10_DEVICE"}.isdisjoint(each.head)
        ):
            # Its declaration stays, so that nvcc refuses a call of it from the device in its own words.
            is_member = "::" in each.head[: each.parameters - each.first][-2:] or ":" in each.head
            each.remove() if is_member else source.replace(each.body, each.last, ";")


def instantiations(kernels: Iterable[str]) -> str:
    """`kernels` are the signatures that the host's half has stubs for, as a demangler spells them."""
    lines = []
    for number, signature in enumerate(each.replace("(anonymous namespace)::", "") for each in kernels):
        if (found := re.fullmatch(r"(?:void )?(.*>|[\w:]+)(\(.*\))", signature)) is not None:
            lines.append(f"void* opwright_{number} = (void*) static_cast<void (*){found[2]}>(&{found[1]});")
    return '\n#line 1 "the kernels that the host launches"\n' + "\n".join(lines) + "\n"


def device_half(text: str, kernels: Iterable[str]) -> str:
    source = Source(text)
    declarations = list(source.declarations())
    members = [member for each in declarations if each.is_type for member in each.members()]
    _keep_for_device(declarations, {each.name for each in (*declarations, *members)})
    kept = source.edited() + instantiations(kernels)
    has_torch = any(_HOST_HEADERS.match(each) and "/" in each for each in _INCLUDE.findall(text))
    kept = _INCLUDE.sub(
        lambda found: "" if _HOST_HEADERS.match(found[1]) and not _SHARED_HEADERS.search(found[1]) else found[0], kept
    )
    brought = [each for words, headers in _BROUGHT.items() if has_torch and re.search(words, kept) for each in headers]
    prelude = [*(f"#include <{each}>" for each in brought), _NAMESPACES if has_torch else ""]
    return "\n".join([*prelude, *_marked_definitions(kept), kept])
