"""Mixed precision: the dtype that each operation gives, loss scaling, and a few steps of training."""

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine import amp
from megengine.autodiff import GradManager
from parity.declare import case, fill_weights

# x has the dtype under test, w and what W makes are float32, and i holds integers.
ANY_FLOAT = """
    x+x; x+w; x*2; x/x; x/2; x//x; x**2; x**x; -x; abs(x); x>w; x@x[0,0]; x[0,0]@w[0,0]; x.sum();
    x.mean(); x.max(); x.min(); x.prod(); x.sum(1); x.reshape(-1); x[0]; x.T; x.astype('float16'); x%x;
    F.round(x); i+i; i/i; i*1.5; i+x[0,0,0]; i.sum(); i.mean(); i**2; F.concat([x,x]); F.concat([x,w]);
    F.stack([x,w]); F.stack([x,x]); F.where(x>0,x,w); F.where(x>0,x,x); F.maximum(x,w); F.maximum(x,0);
    F.clip(x,0,1); F.clip(x,w,w); F.conv2d(x,W(2,2,1,1)); F.conv2d(x,W(2,2,1,1),W(1,2,1,1));
    F.conv1d(x[0],W(2,4,1)); F.conv3d(x[None],W(2,2,1,1,1));
    F.conv_transpose2d(x,W(2,2,1,1),W(1,2,1,1)); F.conv_transpose3d(x[None],W(2,2,1,1,1));
    F.linear(x,W(3,4),W(3)); F.linear(x[0,0],W(3,4)); F.matmul(x,w); F.dot(x[0,0,0],x[0,0,0]);
    F.matmul(x[0,0,0],x[0,0,0]); M.LocalConv2d(2,2,4,4,1)(x); F.matmul(i[None],i[:,None]);
    M.BatchNorm2d(2)(x); M.BatchNorm2d(2,freeze=True)(x); F.batch_norm(x,W(1,2,1,1),W(1,2,1,1));
    M.SyncBatchNorm(2)(x); M.LayerNorm(4)(x); M.LayerNorm(4,affine=False)(x); M.GroupNorm(1,2)(x);
    F.normalize(x,axis=1); F.norm(x,axis=1); F.var(x); F.std(x); F.cumsum(x,0); F.logsumexp(x,1);
    F.softmax(x,1); F.logsoftmax(x,1); F.max_pool2d(x,2); F.avg_pool2d(x,2); F.adaptive_avg_pool2d(x,1);
    F.adaptive_max_pool2d(x,1); F.dropout(x,.5); F.nn.pad(x,((0,0),(0,0),(1,1),(1,1)));
    F.vision.interpolate(x,(8,8)); F.vision.interpolate(x,(8,8),mode='nearest');
    F.vision.interpolate(x,(8,8),align_corners=True); F.vision.remap(x,W(2,3,3,2));
    F.pixel_shuffle(x.reshape(1,4,4,4),2); F.vision.correlation(x,x); F.vision.roi_align(x,W(1,5)*0,2);
    F.nn.cross_entropy(x[0,0],i); F.nn.l1_loss(x,x); F.nn.square_loss(x,x);
    F.nn.binary_cross_entropy(x,x); F.nn.hinge_loss(x[0,0],x[0,0]); M.Embedding(5,2)(i); M.PReLU()(x);
    F.prelu(x,x); F.leaky_relu(x); F.sort(x[0,0])[0]; F.topk(x[0,0],2)[0]; F.matinv(x[0,0]);
    F.ones_like(x); F.zeros((2,)); F.atan2(x,x); F.logaddexp(x,x); F.pow(x,2); F.exp(x); F.expm1(x);
    F.log(x); F.log1p(x); F.sqrt(x); F.square(x); F.sin(x); F.cos(x); F.tan(x); F.asin(x); F.acos(x);
    F.atan(x); F.sinh(x); F.cosh(x); F.tanh(x); F.asinh(x); F.acosh(x); F.atanh(x); F.ceil(x);
    F.floor(x); F.sign(x); F.relu(x); F.relu6(x); F.sigmoid(x); F.hsigmoid(x); F.hswish(x); F.gelu(x);
    F.silu(x); F.softplus(x); F.logsigmoid(x)
"""
# The original cannot run these on float16.
ONLY_FLOAT32 = """
    M.InstanceNorm(2)(x); M.LocalResponseNorm(3)(x); F.vision.remap(x,T(2,3,3,2));
    M.LSTMCell(4,4)(x[0,0])[0]; M.RNNCell(4,4)(x[0,0]); M.LSTM(4,4)(x[0])[0]; M.RNN(4,4)(x[0])[0];
    M.MultiHeadAttention(4,2)(x[0],x[0],x[0])[0]; F.svd(x[0,0])[1]
"""


def filled(*shape, dtype="float32"):
    return mge.Tensor(np.random.RandomState(0).uniform(0.1, 1, shape).astype(dtype))


def result_dtypes(expressions, dtype):
    names = {"F": F, "M": M, "W": filled, "T": lambda *shape: filled(*shape, dtype=dtype)}
    names.update(x=filled(2, 2, 4, 4, dtype=dtype), w=filled(2, 2, 4, 4), i=mge.Tensor([0, 1, 2, 3]))
    with amp.autocast():
        return {
            text.strip(): np.dtype(eval(text.strip(), names).dtype).name for text in expressions.split(";")
        }


@case
def dtypes_from_float32():
    return result_dtypes(f"{ANY_FLOAT};{ONLY_FLOAT32}", "float32")


@case
def dtypes_from_float16():
    return result_dtypes(ANY_FLOAT, "float16")


@case
def mode_follows_blocks_and_assignments():
    def mode():
        return amp.enabled, amp.low_prec_dtype, amp.high_prec_dtype

    seen = [mode(), amp.autocast(low_prec_dtype="bfloat16")(mode)(), mode()]
    amp.enabled = True
    try:
        seen.append(np.dtype(F.matmul(filled(2, 2), filled(2, 2)).dtype).name)
    finally:
        amp.enabled = False
    return seen


@case
def scale_grows_and_backs_off():
    scaler, p, seen = amp.GradScaler(growth_interval=2), mge.Parameter([1.0, 2.0]), []
    gm = GradManager().attach([p])
    steps = [(3, {}), (3, {}), (np.inf, {}), (np.nan, {}), (3, {"unscale_grad": False})]
    for slope, options in [*steps, (3, {"update_scale": False}), (3, {})]:
        p.grad = None
        with gm:
            scaler.backward(gm, (p * mge.Tensor([1.0, slope])).sum(), **options)
        seen.append((None if p.grad is None else p.grad.numpy(), scaler.state_dict()))
    return seen


@case
def scaled_gradients_accumulate():
    scaler, p = amp.GradScaler(4), mge.Parameter([1.0, 2.0])
    gm = GradManager().attach([p])
    for _ in range(2):
        with gm:
            scaler.backward(gm, [p * p, p * 3], [filled(2), filled(2)], unscale_grad=False)
    scaler.unscale(gm.attached_tensors())
    scaler.update(32.0)
    return p.grad, scaler.state_dict()


@case(tol=(1e-2, "the original also accumulates some sums in float16"))
def three_steps_of_training():
    net = M.Sequential(
        M.Conv2d(2, 4, 3, padding=1), M.BatchNorm2d(4), M.SiLU(), M.AvgPool2d(2), M.Linear(2, 3)
    )
    fill_weights(net)
    gm, scaler = GradManager().attach(net.parameters()), amp.GradScaler()
    optimizer, losses = mge.optimizer.SGD(net.parameters(), lr=0.1), []
    for _ in range(3):
        with gm, amp.autocast():
            loss = F.nn.cross_entropy(net(filled(4, 2, 4, 4)).mean((1, 2)), mge.Tensor([0, 1, 2, 1]))
            scaler.backward(gm, loss)
        optimizer.step().clear_grad()
        losses.append(loss)
    return losses, net.state_dict()


@case
def format_conversion():
    net = M.Sequential(M.Conv2d(2, 4, 3, groups=2), M.BatchNorm2d(4), M.Linear(2, 2))
    copy = amp.convert_module_format(net, inplace=False)
    return [[(name, t.shape, t.format) for name, t in each.named_tensors()] for each in (net, copy)]
