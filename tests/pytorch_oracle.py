"""PyTorch and transformers themselves, as oracles."""

import torch

import tensorplan


def real_types(program, inputs):
    """Of each node's tensor, from running the program."""
    found = {}

    class Recorder(torch.fx.Interpreter):
        def run_node(self, node):
            result = super().run_node(node)
            if isinstance(result, torch.Tensor) and node.op == "call_function":
                found[node.name] = str(result.dtype).removeprefix("torch."), tuple(result.shape)
            return result

    with torch.no_grad():
        Recorder(program.module(check_guards=False)).run(*inputs)
    return found


def assert_types_match(program, model, inputs):
    """From our rules alone, without the shapes that the program stores. Gives how many matched."""
    names = program.graph_signature.user_inputs
    shapes = {name: x.shape for name, x in zip(names, inputs, strict=True)}
    tensors = tensorplan.infer(model, shapes=shapes, ignore_stored_shapes=True)
    expected = real_types(program, inputs)
    found = {name: (tensors[name].dtype, tensors[name].shape) for name in expected}
    wrong = {name: (found[name], real) for name, real in expected.items() if found[name] != real}
    assert not wrong, wrong
    return len(expected)


def real_sizes(folder, context, device="cpu"):
    """The parameters of a model, and the bytes of its cache after some tokens."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder).get_text_config()
    usual = "bfloat16" if vars(config).pop("quantization_config", None) else "float32"
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=config.dtype or usual)
    with torch.no_grad():
        output = model(torch.ones(1, context, dtype=torch.int64, device=device), use_cache=True)
    cache = next(held for held in output.values() if isinstance(held, transformers.Cache))
    held = [
        tensor
        for layer in cache.layers
        for entry in vars(layer).values()
        for tensor in (entry.values() if isinstance(entry, dict) else [entry])
        if isinstance(tensor, torch.Tensor) and tensor.ndim > 1
    ]
    return model.num_parameters(), sum(tensor.numel() * tensor.element_size() for tensor in held)
