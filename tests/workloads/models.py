"""Real architectures for tests and benchmarks. Each builder imports its framework only when it is called.

Weights are seeded noise, which takes as long to multiply as trained ones. Only MiniLM is downloaded.
"""

# MobileNetV1's depthwise-separable blocks, as (stride, output channels).
_MOBILENET_BLOCKS = [
    (1, 64), (2, 128), (1, 128), (2, 256), (1, 256), (2, 512), *[(1, 512)] * 5, (2, 1024), (1, 1024),
]  # fmt: skip


def resnet18():
    """A torch ResNet-18 in eval mode. It takes (N, 3, 224, 224) and runs 20 convolutions."""
    import torch
    from torch import nn

    def normalized_conv(inputs, outputs, size, stride):
        conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Residual(nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            self.first = normalized_conv(inputs, outputs, 3, stride)
            self.second = normalized_conv(outputs, outputs, 3, 1)
            self.shortcut = normalized_conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, features):
            result = self.second(self.first(features).relu_())
            result += self.shortcut(features)
            return result.relu_()

    torch.manual_seed(0)
    layers = [normalized_conv(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs, stride in [(64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)]:
        layers += [Residual(inputs, outputs, stride), Residual(outputs, outputs, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)).eval()


def bert_base():
    """A torch encoder of BERT-base's size in eval mode. It takes (N, tokens) integers below 30,522."""
    import torch
    from torch import nn

    class Bert(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(30_522, 768)
            self.positions = nn.Embedding(512, 768)
            self.norm = nn.LayerNorm(768)
            layer = nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)

        def forward(self, tokens):
            places = torch.arange(tokens.shape[1])
            return self.encoder(self.norm(self.words(tokens) + self.positions(places)))

    torch.manual_seed(0)
    return Bert().eval()


def minilm_onnx_path():
    """The path of all-MiniLM-L6-v2 as ONNX, fetched from the Hugging Face hub on first use."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    place = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    cached = try_to_load_from_cache(*place)
    return cached if isinstance(cached, str) else hf_hub_download(*place)


def minilm_inputs(tokens=128):
    import numpy as np

    words = np.random.default_rng(0).integers(1000, 30_000, (1, tokens))
    return {"input_ids": words, "attention_mask": np.ones_like(words), "token_type_ids": np.zeros_like(words)}


class _TfliteGraph:
    """A chain of float operators, each fed by the one before."""

    def __init__(self, input_shape):
        from ai_edge_litert import schema_py_generated as schema

        self.schema = schema
        self.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0], name="main")
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])
        self.last = self._tensor("input", input_shape)

    def _tensor(self, name, shape, values=None):
        tensor = self.schema.TensorT(name=name, shape=list(shape), type=self.schema.TensorType.FLOAT32)
        if values is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(self.schema.BufferT(data=values.astype("<f4").ravel().view("u1")))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add(self, name, operator, options_type, output_shape, constants=(), **options):
        code = getattr(self.schema.BuiltinOperator, operator)
        codes = self.model.operatorCodes
        if code not in [known.builtinCode for known in codes]:
            codes.append(self.schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=code, version=1))
        inputs = [self.last]
        inputs += [self._tensor(f"{name}/{i}", values.shape, values) for i, values in enumerate(constants)]
        self.last = self._tensor(name, output_shape)
        self.graph.operators.append(
            self.schema.OperatorT(
                opcodeIndex=[known.builtinCode for known in codes].index(code),
                inputs=inputs,
                outputs=[self.last],
                builtinOptionsType=getattr(self.schema.BuiltinOptions, options_type),
                builtinOptions=getattr(self.schema, options_type + "T")(**options),
            )
        )

    def serialize(self):
        import flatbuffers

        self.graph.outputs = [self.last]
        builder = flatbuffers.Builder(20 << 20)
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def write_mobilenet_tflite(path):
    """Write a float MobileNetV1, (1, 224, 224, 3) to (1, 1001), and return the path.

    It has 14 convolutions, 13 depthwise ones, a pooling, a fully connected layer and a softmax.
    """
    import numpy as np

    random = np.random.default_rng(0)
    graph = _TfliteGraph((1, 224, 224, 3))
    relu6 = graph.schema.ActivationFunctionType.RELU6

    def weights(shape, fan_in, outputs):
        return random.standard_normal(shape, np.float32) * (2 / fan_in) ** 0.5, np.zeros(outputs)

    def convolve(name, size, stride, inputs, outputs, side):
        constants = weights((outputs, size, size, inputs), size * size * inputs, outputs)
        graph.add(
            name, "CONV_2D", "Conv2DOptions", (1, side, side, outputs), constants,
            strideW=stride, strideH=stride, fusedActivationFunction=relu6,
        )  # fmt: skip

    side, channels = 112, 32
    convolve("stem", 3, 2, 3, channels, side)
    for block, (stride, outputs) in enumerate(_MOBILENET_BLOCKS, 1):
        side //= stride
        graph.add(
            f"block{block}/depthwise", "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions",
            (1, side, side, channels), weights((1, 3, 3, channels), 9, channels),
            strideW=stride, strideH=stride, depthMultiplier=1, fusedActivationFunction=relu6,
        )  # fmt: skip
        convolve(f"block{block}/pointwise", 1, 1, channels, outputs, side)
        channels = outputs
    graph.add(
        "pool", "AVERAGE_POOL_2D", "Pool2DOptions", (1, 1, 1, channels),
        padding=graph.schema.Padding.VALID, strideW=1, strideH=1, filterWidth=side, filterHeight=side,
    )  # fmt: skip
    classifier = weights((1001, channels), channels, 1001)
    graph.add("logits", "FULLY_CONNECTED", "FullyConnectedOptions", (1, 1001), classifier)
    graph.add("scores", "SOFTMAX", "SoftmaxOptions", (1, 1001), beta=1.0)
    with open(path, "wb") as file:
        file.write(graph.serialize())
    return path
