"""The header and the example that go with an object file."""

import json
import re

from tensorplan.codegen.entry import Code
from tensorplan.codegen.isa import Processor
from tensorplan.codegen.steps import ProgramPort
from tensorplan.ir import DType

_C_TYPES = {DType.FLOAT32: "float", DType.BOOL: "uint8_t", DType.BFLOAT16: "uint16_t"}


def _quoted(text: str) -> str:
    """A model's text as a C string, which can end neither a comment nor a line."""
    plain = text.encode("ascii", "replace").decode()
    return json.dumps(re.sub(r"[^ -~]|[?\\]|\*(?=/)|(?<=/)\*", "_", plain))


def _identifier(stem: str, number: int, name: str) -> str:
    return f"{stem}{number}_{re.sub('[^A-Za-z0-9]+', '_', name)[:40]}"


def _dim_names(code: Code) -> dict[str, str]:
    return {name: _identifier("dim", at, name) for at, name in enumerate(code.symbols)}


def _tensors(code: Code) -> list[tuple[str, str, ProgramPort]]:
    """Each input and output, with its type and its name in C."""
    sides = ("in", "const ", code.program.inputs), ("out", "", code.program.outputs)
    return [
        (
            qualifier + _C_TYPES.get(port.buffer.dtype, f"{port.buffer.dtype}_t"),
            _identifier(stem, number, port.name),
            port,
        )
        for stem, qualifier, ports in sides
        for number, port in enumerate(ports)
    ]


_HEADER = """\
/* Written by tensorplan, for {cpu} ({isa}) under {triple}. */
#ifndef MODEL_H
#define MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif
{arena}
/* The sizes that the model leaves open. Each must be 1 or more. */
typedef struct {{
{dims}}} model_dims;

/* The working memory, or -1 if the model cannot run at these dims; and the outputs' shapes. */
typedef struct {{
    int64_t arena_bytes;
{shapes}}} model_sizes;

void model_measure(const model_dims *dims, model_sizes *sizes);
void model_call(const model_dims *dims, void *arena, const void **tensors, int64_t *status);

/* Runs the model on this thread. Calls may run side by side, each with an arena of its own.
 * Tensors are in row-major order, and must not overlap:
{tensors} * It returns 0, or else:
 *  -1: the model cannot run at these dims
{failures} */
static inline int model_run(
    const model_dims *dims,
    void *arena{parameters}
) {{
    const void *tensors[] = {{{names}}};
    int64_t status;
    model_call(dims, arena, tensors, &status);
    return (int)status;
}}

#ifdef __cplusplus
}}
#endif
#endif
"""


def header_of(code: Code, target: Processor, arena_bytes: int | None) -> str:
    tensors, failures = _tensors(code), enumerate(code.program.failures, 1)
    ranks = {name: len(port.shape) for _, name, port in tensors[len(code.program.inputs) :]}
    described = {name: _quoted(f"{port.name} {list(port.shape)}") for _, name, port in tensors}
    return _HEADER.format(
        cpu=target.cpu,
        isa=target.isa.name,
        triple=target.triple,
        arena=f"\n#define MODEL_ARENA_BYTES {arena_bytes}\n" if arena_bytes else "",
        dims="".join(f"    int64_t {name};\n" for name in _dim_names(code).values() or ["none"]),
        shapes="".join(f"    int64_t {name}[{rank}];\n" for name, rank in ranks.items() if rank),
        tensors="".join(f" *   {name}: {text}\n" for name, text in described.items()),
        failures="".join(f" *   {number}: {_quoted(text)}\n" for number, text in failures),
        parameters="".join(f",\n    {kind} *{name}" for kind, name, _ in tensors),
        names=", ".join(described),
    )


_EXAMPLE = """\
/* cc example.c model.o -lm -o example && ./example {usage}
 *
 * It reads the raw elements of each input from input0.bin and so on, or takes zeros where there is
 * no such file. It writes output0.bin and so on.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void *buffer(size_t bytes, const char *path) {{
    void *data = calloc(bytes, 1);
    FILE *file = path ? fopen(path, "rb") : NULL;
    if (!data || (file && fread(data, 1, bytes, file) != bytes)) {{
        fprintf(stderr, "cannot get %zu bytes for %s\\n", bytes, path ? path : "a result");
        exit(1);
    }}
    if (file) fclose(file);
    return data;
}}

static void save(const void *data, size_t bytes, const char *path) {{
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file)) {{
        perror(path);
        exit(1);
    }}
}}

int main(int argc, char **argv) {{
    if (argc != {arguments}) {{
        fprintf(stderr, "usage: %s {usage}\\n", argv[0]);
        return 2;
    }}
    model_dims dims = {{{dims}}};
    model_sizes sizes;
    model_measure(&dims, &sizes);
    if (sizes.arena_bytes < 0) {{
        fprintf(stderr, "the model cannot run at these sizes\\n");
        return 1;
    }}
{buffers}
    int status = model_run(&dims, buffer(sizes.arena_bytes, NULL), {names});
    if (status) {{
        fprintf(stderr, "the run failed with %d; see model.h\\n", status);
        return 1;
    }}
{saves}
    return 0;
}}
"""


def example_of(code: Code) -> str:
    names, inputs, buffers, saves = _dim_names(code), len(code.program.inputs), [], []
    for number, (kind, name, port) in enumerate(tensors := _tensors(code)):
        if number < inputs:
            dims = [f"dims.{names[str(d)]}" if str(d) in names else str(d) for d in port.shape]
        else:
            dims = [f"sizes.{name}[{axis}]" for axis in range(len(port.shape))]
        size = " * ".join([f"sizeof({kind.removeprefix('const ')})", *dims])
        source = f'"input{number}.bin"' if number < inputs else "NULL"
        buffers.append(f"    {kind} *{name} = buffer({size}, {source});")
        if number >= inputs:
            saves.append(f'    save({name}, {size}, "output{number - inputs}.bin");')
    return _EXAMPLE.format(
        usage=" ".join(names.values()),
        arguments=len(names) + 1,
        dims=", ".join(f"atoll(argv[{n + 1}])" for n in range(len(names))) or "0",
        buffers="\n".join(buffers),
        names=", ".join(name for _, name, _ in tensors),
        saves="\n".join(saves),
    )
