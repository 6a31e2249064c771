"""Expressions in torch, by kind. One that starts with `!` makes torch fix the sizes.

`test_operators.py` says what the names stand for.
"""

ARITHMETIC = """
torch.add(x, y, alpha=3); torch.sub(x, 2, alpha=0.5); torch.rsub(x, y, alpha=2); 1 - i; i + 0.5
torch.add(i, j, alpha=2); i * x; i32 + i; u8 + 200; u8 - i32; m + m; m * x; m + 1; i / j; 3 / j
x * z; i32 * z; h * z; h + b; d + x; x * x.shape[0]; i / x.shape[0] ** 0.5; e + 1; z + 1
torch.div(x, y, rounding_mode="floor"); torch.div(x, 0.3, rounding_mode="trunc"); i // j; i // -3
torch.div(i, j, rounding_mode="trunc"); torch.div(i, j, rounding_mode=None); (x * 0 + 1) // 0.1
i % j; i % -3; torch.fmod(i, j); x % y; x % -0.7; torch.fmod(x, y); 5 % j; i % 1.5; x ** 2; x ** 3
p ** -0.5; p ** 0.5; p ** y; 2 ** x; x ** 0; x ** 5; x ** -2; i ** 2; i ** 7; j ** i.abs()
2 ** i.abs(); i ** 2.0; s.abs(); -i; s.sign(); i.sign(); (i / 2).round(); x.round(decimals=1)
s.floor(); i.ceil(); x.trunc(); x.frac(); i.sqrt(); i.exp(); i.sigmoid(); j.reciprocal(); p.rsqrt()
(x * 1e-6).expm1() * 1e6; (p * 1e-6).log1p() * 1e6; s.expm1(); s.log1p(); p.log10(); x.exp2()
(2.0 ** i).log2().floor(); (x * 50).tanh(); s.tanh(); s.sigmoid(); x.erf(); x.erfc(); x.tan(); s * 0
x / 0; 0 / s; z * 0; x % 0; s.round(); s ** s; s.sinh(); s.asinh(); (-p * 1e4).asinh()
x.sin().asin(); x.cos().acos(); x.atan(); x.sinh(); x.cosh(); (x * 100).asinh(); (p + 1).acosh()
(x / 5).atanh(); torch.atan2(x, y); torch.atan2(i, j); torch.hypot(x, y); x.copysign(s); x.sinc()
torch.logaddexp(x * 99, y); torch.xlogy(i, p); (p / 9).logit(0.1); x.lerp(y, 0.3); s.nan_to_num(1)
torch.addcmul(x, y, p, value=2); torch.addcdiv(x, y, p, value=2); torch.heaviside(i * 1.0, y)
torch.maximum(s, x); torch.minimum(x, s); torch.maximum(i, x); torch.max(m, ~m); torch.fmax(s, x)
s.clamp(-1, 1); s.clamp(min=0); s.clamp_max(0.5); x.clamp(1, -1); i.clamp(-1.5, 2); i.clamp(max=2)
x.clamp(y, p); i.clamp(0, i.shape[0]); s == s; s != s; s != 0; s >= x; i < 0.5; i == x.round()
h == 0.1; m == m.flip(1); m > m.flip(1); u8 > i; i & j; i | 3; i ^ j; ~i; ~m; m & (x > 0); m ^ True
i << 2; i >> j.abs(); torch.logical_and(s, i); torch.logical_xor(x, m); s.logical_not(); s.isnan()
s.isinf(); s.isfinite(); i.isnan(); s.isneginf(); torch.isclose(x, y, atol=1); torch.isin(i, at)
torch.where(m, x, i); torch.where(m, 1, 0.5); torch.where(m, z, h); x.masked_fill(m, -torch.inf)
i.masked_fill(m[0], 2); x.masked_fill(m, z); s.bool(); (x * 3).long(); m.float(); i.to(torch.uint8)
i.bool(); x.half(); x.bfloat16(); b.double(); i.bfloat16(); x.type_as(i); b.bool(); m.half()
"""

ACTIVATIONS = """
x.relu(); i.relu(); F.relu6(x * 5); F.hardtanh(x, -0.3, 0.4); F.hardtanh(i, -1, 2); F.silu(x)
F.leaky_relu(x, 0.3); F.leaky_relu(x, 2); F.elu(x, 0.5); F.celu(x, 0.5); F.selu(x); F.mish(x)
F.gelu(x); F.gelu(x, approximate="tanh"); F.softplus(x * 9, 2, 5); F.softsign(x); F.glu(x, -1)
F.hardswish(x * 3); F.hardsigmoid(x * 3); F.hardshrink(x, 0.3); F.softshrink(x, 0.3)
F.tanhshrink(x); F.logsigmoid(x * 50); F.threshold(x, 0.1, 7); F.prelu(image, v[:4]); F.rrelu(x)
F.dropout(x, 0.5, False); x.softmax(0); s.softmax(-1); x.log_softmax(0); image.softmax(1)
image.log_softmax(-3); z.softmax(0); h.softmax(-1, dtype=torch.float32); F.softmin(x, 1)
F.normalize(x, p=1, dim=0); F.one_hot(ix, 7); F.cosine_similarity(x, y); F.mse_loss(x, y)
F.smooth_l1_loss(x, y, beta=0.5); torch.cdist(x, y)
F.cross_entropy(x, ix[:, 0], v.abs(), ignore_index=2, label_smoothing=0.1)
F.binary_cross_entropy_with_logits(x, m.float(), pos_weight=v, reduction="none")
"""

REDUCTIONS = """
x.sum(); x.sum((0, -1), keepdim=True); x.sum([]); m.sum(1); i32.sum(0); x.sum(1, dtype=torch.int32)
u8.sum(); e.sum(0); z.sum(0); x.mean(); image.mean((-1, 1)); i.mean(1, dtype=torch.float64)
x.prod(); j.prod(1, keepdim=True); e.prod(0); e.mean(0); s.nansum(1); s.nanmean(1); x.var()
x.var(1, unbiased=False); x.std(0, correction=2, keepdim=True); torch.var_mean(x, 1)
torch.std_mean(x, 0, correction=0); s.amax(1); s.amin(0); s.max(); x.min(); i.amax((0, 1))
m.amax(1); (x - torch.inf).amax(1); z.max(); s.max(1); s.min(-1, keepdim=True); i.max(0)
torch.aminmax(x, dim=1); s.argmax(1); s.argmin(1); i.argmax(); i.argmin(keepdim=True)
(u8 * 0).argmax(1); (x - torch.inf).argmax(0); d.max(1); m.any(); m.all(1); s.any(0, keepdim=True)
u8.any(1); m.any((0, 1)); e.any(0); e.all(0); i.count_nonzero(1); x.logsumexp(1)
(x - torch.inf).logsumexp(0); x.norm(); x.norm(1, 0); x.norm(torch.inf, 1); x.norm(0, 1)
torch.linalg.vector_norm(x, 3, -1, True); x.cumsum(0); m.cumsum(-1); i32.cumsum(1); x.cumprod(1)
i.cumsum(1, dtype=torch.float32); x.diff(dim=1); i.sort(stable=True); s.sort(dim=0, stable=True)
i.sort(dim=1, descending=True, stable=True); s.argsort(dim=1, descending=True, stable=True)
x.topk(2); x.topk(2, 0, largest=False); s.topk(3).values; x.flatten().topk(x.shape[0]); x.median()
x.median(1); s.median(1).values; x.kthvalue(2, 1); x.histc(5, -1, 1); (i * 1.0).histc(4, 0, 3)
!x.quantile(0.3, 1); torch.bucketize(s, v.sort().values, right=True)
torch.searchsorted(i.sort().values, j); torch.searchsorted(v.sort().values, x, side="right")
"""

LAYOUT = """
x.view(-1); x.t().reshape(2, -1); image.flatten(1, 2); x.unflatten(1, (2, -1))
x[:, None].squeeze(-2); x.squeeze(1); x.unsqueeze(-1); image.permute(0, -1, 1, 2)
image.movedim(1, -1); image.mT; z.view(1, 1); x[None].expand(2, -1, -1); v.expand_as(x)
x.repeat(2, 1, 3); v.repeat(x.shape[0]); x.tile(2); e.view(6, 0); x.repeat_interleave(2, 1)
x.repeat_interleave(2); x[1:]; x[:, -4:-1]; x[::2]; x[1::2, 1::3]; x[:, 4:99]; x[:, 5:2]; x[-2:]
x[:-1]; x[-1]; x[:, -2]; x[:, -99:2]; x.narrow(1, -3, 2); v[: x.shape[0]]; x.flatten()[x.shape[0] :]
x.split(4, 1); x.split([1, 0, 5], -1); x.chunk(4, 1); x.unbind(1); x.tensor_split([1, 4], 1)
torch.cat([x, i], 0); torch.cat([x, e, y]); torch.cat([torch.tensor([]), x], -1)
torch.stack([x, y], -1); torch.vstack([x, v]); x.flip(0, 1); x.roll(2, 1); x.roll((1, -1), (0, 1))
x.roll(4); x.rot90(); x.tril(-1); m.triu(2); x.diagonal(1); image.diagonal(-1, 3, 1); v.diag(-1)
x.diag_embed(); x.unfold(1, 3, 2); x.as_strided((2, 3), (1, 2), 1); F.pad(x, (1, 2, 0, 1), value=3)
F.pad(i, (-1, 2)); F.pad(m, (1, 0), value=True); F.pad(x, (0, x.shape[0]))
F.pad(x, (1, 1), value=-torch.inf); F.pad(image, (2, 1, 0, 3), "reflect")
F.pad(wave, (2, 3), "replicate"); F.pad(wave, (2, 1), "circular"); F.pixel_shuffle(image, 2)
!F.pixel_unshuffle(image[..., :6, :6], 3); F.channel_shuffle(image, 2); !F.unfold(image, 3, 2, 1, 2)
!F.fold(wave[..., :6], (3, 4), 2); torch.meshgrid(v, x[:, 0], indexing="xy")
torch.arange(x.shape[0]); torch.arange(x.shape[0], -1, -2); torch.arange(0.5, x.shape[0], 0.25)
!torch.linspace(0, 1, x.shape[0]); torch.eye(x.shape[0], 3); torch.full((x.shape[0],), x.shape[0])
torch.full_like(i, 2.7); x.new_zeros(0); x.new_ones(0); x.new_ones(2, dtype=torch.bool)
torch.zeros_like(b); torch.tril_indices(3, 3); torch.hamming_window(6) * x
torch.tensor([1, 2]).lgamma(); x.shape[0] // 2; x.shape[0] / 2
x[: torch.sym_int(x.shape[0] ** 0.5)]
"""

INDEXING = """
x[at]; x[:, at]; i[at]; x[at, at]; image[at, :, at]; image[:, at[:, None], at]; image[..., at, 1]
m[at]; x[[0, -1]]; x[torch.arange(x.shape[0]), ix[:, 0]]; x.gather(1, ix); i.gather(-1, ix[:2])
x.take(at); x.index_select(-1, ix[0]); x.index_select(0, at[0].abs()); !x.take_along_dim(ix, 1)
F.embedding(ix, x.t(), 0); x.index_copy(1, once, y[:, :3]); x.index_add(1, ix[0], y[:, :3], alpha=2)
x.index_fill(1, at, 7); x.index_put((at,), v, accumulate=True); i.index_put((at, at), j[0, 0])
x.index_put((m,), z); x.index_put((at[:, None], once), z, accumulate=True); m.index_put((at,), m[0])
x.scatter(1, ix, 2.5); x.scatter(1, once.expand(2, 3), y); x.scatter_add(1, ix, y)
i.scatter_add(-1, ix, j); m.scatter(1, ix, True); x.scatter_reduce(1, ix, s, "amax")
x.scatter_reduce(1, ix, y, "amin", include_self=False); x.scatter_reduce(1, ix, y, "mean")
x.scatter_reduce(1, ix, y, "prod", include_self=False); x.slice_scatter(y[:, :2], 1, -5, None, 3)
x.select_scatter(v, 0, -1); x.masked_scatter(m, y); x[m]; x[m[:, 0]]; x[:, m[0]].sum(1)
x.masked_select(m[0]); i.nonzero(); torch.where(m); x[x > 99]; x[x > 99].sum(); x[x > 99].mean()
x[m].max(); x.index_put((m,), y[m]); x.repeat_interleave(ix[:, 0], 0); x + i[0, 0].item()
x * z.item(); x[:, : i[0, 0].item()]; x[i[0, 0].item() :]; x[:, i[0, 0].item()]
!F.embedding_bag(ix, x.t(), padding_idx=2)
!F.embedding_bag(ix[0], x.t(), torch.tensor([0, 0, 2]), mode="max")
"""

WRITES = """
(x + 0).add_(y, alpha=2).relu_(); (h + 0).mul_(x); (i + 0).pow_(2); (x + 0).t_().unsqueeze_(0)
write(x, lambda t: t[1:, ::2].mul_(2)); write(x, lambda t: t.t()[2].fill_(3))
write(x, lambda t: t.zero_()); write(x, lambda t: t.view(-1)[3:5].copy_(i[0, 0]))
write(x, lambda t: t.split(2, 1)[1].neg_()); write(x, lambda t: t.t().reshape(-1).add_(1))
write(x, lambda t: t.contiguous().detach().add_(1))
write(x, lambda t: t.__setitem__((slice(None), once), y[:, :3]))
write(x, lambda t: t.__setitem__(m, 0)); write(x, lambda t: (t[0], t[:, 0].add_(1), t.mul_(2)))
write(x, lambda t: (t.clone(), t.clamp_(0))); write(x, lambda t: t.masked_fill_(m, 1))
write(m, lambda t: t.__ior__(x > 0)); write(x, lambda t: t.tril_())
write(x, lambda t: torch.add(x, y, out=t)); write(x, lambda t: t.unbind(1)[2].sub_(t[:, 0]))
!write(x, lambda t: t.diagonal().zero_()); write(x, lambda t: F.dropout(t, 0.5, False).add_(1))
"""

PRODUCTS = """
x @ y.t(); x @ v; v @ y.t(); v @ v; i @ j.t(); d @ d.t(); q @ k.mT; q[:1] @ k[0].mT; e.t() @ e
v.outer(v); !F.bilinear(x[:, :3], y[:, :3], w[0]); F.linear(x, y, y[:, 0]); F.linear(q, k[0, 0])
F.linear(x, v); torch.addmm(v, y.t(), x, beta=2, alpha=3); torch.addmm(s[0], y.t(), x, beta=0)
torch.baddbmm(z, wave, wave.mT, beta=0.5, alpha=2); x.mv(v); torch.einsum("bhqd,bhkd->bhqk", q, k)
torch.einsum("ii->i", x.t() @ y); torch.einsum("...i,i", x, v); torch.einsum("ni,nj,j->ij", x, y, v)
torch.tensordot(x, y, ([0], [0])); torch.linalg.cross(x[:, :3], y[:, 3:]); attend(q, k, k)
attend(q, k, k, scale=0.7, is_causal=True); attend(q[:, :, :2], k, k, is_causal=True)
attend(q, k, k, q[:, :1, :, :1] > k[:, :1, None, :, 0]); attend(q, k, k, q[0, 0, :, :1] > 0)
attend(x, y, y); attend(q, k, k, q[..., :1].relu().log() + k[..., None, :, 0])
attend(q, k[:, :2], q[:, 2:, :, :3], enable_gqa=True); attend(q[0], k[0], k[0], is_causal=True)
attend(q, k[:, :1], k[:, :1]); F.conv1d(wave, w[..., 0], v, 2, 3, 2)
F.conv1d(wave[0], w[:, :2, 0], groups=2); F.conv2d(image, w, v, (2, 1), (0, 2))
F.conv2d(image, w[:4, :1], groups=4, dilation=2); F.conv2d(image, w[..., :2], padding="same")
F.conv3d(image[:, None], w[:, None, :2], v, 2, 1)
F.conv_transpose1d(wave, w[:4, :, 0], v[:4], 3, 1, 2)
F.conv_transpose2d(image, w[:4, :3], v, 2, 1, 1, 2, 2)
F.conv_transpose3d(image[:, None], w[None, :2], stride=2)
"""

WINDOWS = """
F.max_pool2d(image, 2); F.max_pool2d(image, 3, 2, 1, ceil_mode=True)
F.max_pool2d(image[0], 2, 1, 0, 2); F.max_pool2d(image, 2, 3, 1, ceil_mode=True)
F.max_pool2d(image.round(), 3, 2, 1, return_indices=True); !F.max_pool1d(wave, 3, 2, ceil_mode=True)
F.max_pool3d(image, 2, return_indices=True); F.avg_pool2d(image, 3, 2, 1)
F.avg_pool2d(image, 3, 2, 1, count_include_pad=False); F.avg_pool2d(image, 3, 3, 1, ceil_mode=True)
F.avg_pool2d(image, 2, ceil_mode=True, count_include_pad=False)
F.avg_pool2d(image, 3, 2, 1, True, True, 5); F.avg_pool1d(wave, 4, 3, 2, True)
F.avg_pool3d(image[:, None], 2); F.lp_pool2d(image, 2, 2); F.adaptive_avg_pool2d(image, 1)
F.adaptive_avg_pool2d(image, (3, 5)); F.adaptive_avg_pool1d(wave, 4)
F.adaptive_avg_pool2d(w.view(6, 6, 6), (2, 3)); !F.adaptive_avg_pool3d(image, (2, None, 3))
F.adaptive_max_pool2d(image, 1); F.adaptive_max_pool2d(image, (3, 2), True)
F.interpolate(image, scale_factor=2); F.interpolate(image, (5, 11))
F.interpolate(image, scale_factor=1.7); F.interpolate(image, (5, 11), mode="nearest-exact")
F.interpolate(image, (3, 4), mode="area"); F.interpolate(image, scale_factor=2, mode="bilinear")
F.interpolate(image, (4, 12), mode="bilinear", align_corners=True)
F.interpolate(image, (5, 3), mode="bilinear")
F.interpolate(image, scale_factor=0.6, mode="bilinear")
!F.interpolate(image, (5, 11), mode="bicubic")
F.interpolate(wave, scale_factor=1.5, mode="linear", align_corners=True)
!F.interpolate(image, (3, 4), mode="bilinear", antialias=True)
!F.interpolate(image[:, None], (3, 4, 5), mode="trilinear")
!F.interpolate(image, scale_factor=0.6, mode="bicubic", antialias=True)
!F.grid_sample(image, q[..., :2], padding_mode="border", align_corners=False); F.layer_norm(x, (6,))
F.layer_norm(x, (6,), v, None, 0.1); F.layer_norm(image, image.shape[1:]); F.rms_norm(x, (6,), v)
F.group_norm(image, 2, v[:4], v[2:], 0.1); F.group_norm(x, 1); F.instance_norm(wave, weight=v[:4])
F.batch_norm(x, v, v.abs()); F.batch_norm(image, v[:4], v[2:].abs(), v[1:5], v[:4], eps=0.1)
F.batch_norm(image, None, None, v[:4], training=True); F.local_response_norm(image, 3)
F.group_norm(image + 999, 1) / 99; F.layer_norm(x + 999, (6,)) / 99
"""

HALVES = """
T(x) + T(y); T(x * 1e4) / 1e5; -T(x); T(x).relu(); T(x) > T(y); T(x).exp(); T(x).tanh(); T(x).erf()
F.gelu(T(x)); F.silu(T(x)); T(p).rsqrt(); T(x) ** 2; T(x).clamp(0, 1)
T(x).masked_fill(m, torch.finfo(T(x).dtype).min); T(s).isnan(); T(s).amax(1); T(x).argmax(1)
T(x)[at]; T(x * 0 + 1).repeat(1, 999).sum(1); T(p).repeat(1, 999).mean(1)
T(p).repeat(1, 99).cumsum(1); T(x).var(1); T(p).repeat(1, 999) @ T(p).repeat(1, 999).t()
F.linear(T(q), T(k[0, 0])); attend(T(q), T(k), T(k), is_causal=True); F.conv2d(T(image), T(w), T(v))
F.layer_norm(T(x), (6,), T(v), T(v)); F.group_norm(T(image), 2); T(x).softmax(1)
F.batch_norm(T(x), T(v), T(v).abs()); F.max_pool2d(T(image), 2); F.avg_pool2d(T(image), 2)
F.pad(T(x), (1, 1)); torch.cat([T(x), T(y)]); T(x).index_copy(1, once, T(y)[:, :3])
T(x).scatter_add(1, ix, T(y)); F.embedding(ix, T(x).t())
"""

GROUPS = {
    "arithmetic": ARITHMETIC,
    "activations": ACTIVATIONS,
    "reductions": REDUCTIONS,
    "layout": LAYOUT,
    "indexing": INDEXING,
    "writes": WRITES,
    "products": PRODUCTS,
    "windows": WINDOWS,
    "float16": HALVES.replace("T(", "torch.Tensor.half("),
    "bfloat16": HALVES.replace("T(", "torch.Tensor.bfloat16("),
}


def expressions(group, dynamic):
    every = [each for line in GROUPS[group].strip().splitlines() for each in line.split("; ")]
    return [each.lstrip("!") for each in every if not (dynamic and each[0] == "!")]
