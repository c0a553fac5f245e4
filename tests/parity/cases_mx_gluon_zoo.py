"""The model zoo. Equal graphs with equal parameter names compute the same from the same weights."""

import hashlib
import json

import mxnet as mx
from mxnet.gluon.model_zoo import vision
from parity.declare_gluon import add, layout


def digest(lines):
    return hashlib.sha1("\n".join(lines).encode()).hexdigest()[:12]


def architecture(name, **options):
    net = vision.get_model(name, **options)
    nodes = json.loads(net(mx.sym.var("data")).tojson())["nodes"]
    graph = []
    for node in nodes:
        attrs = {key: value for key, value in node.get("attrs", {}).items() if key != "cudnn_off"}
        graph.append(
            f"{node['op']} {node['name'] * (node['op'] == 'null')} {[x[0] for x in node['inputs']]} {attrs}"
        )
    return {"parameters": digest(layout(net)), "graph": digest(graph)}


for name in """alexnet densenet121 densenet161 inceptionv3 mobilenet0.25 mobilenet1.0 mobilenetv2_0.75
    mobilenetv2_1.0 resnet18_v1 resnet34_v2 resnet50_v1 resnet50_v2 resnet101_v1 squeezenet1.0 squeezenet1.1
    vgg11 vgg13_bn vgg16 vgg19""".split():  # noqa: SIM905
    add(name, architecture, name)
add("thumbnail", architecture, "resnet18_v2", thumbnail=True, classes=10)
add("dropout", architecture, "densenet169", dropout=0.5)
