"""The functions and classes that SciPy says follow the array API standard."""

import numpy as np
from scipy import (
    constants,
    differentiate,
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    special,
    stats,
)
from scipy.cluster import hierarchy, vq
from scipy.optimize import elementwise
from scipy.spatial import transform

from tests.ecosystem.case import (
    COUNTS,
    FRACTIONS,
    MATRIX,
    OTHER_FRACTIONS,
    OTHER_MATRIX,
    OTHER_VECTOR,
    POSITIVE,
    VECTOR,
    XP,
    case,
    each,
    excused,
)

GRID = np.linspace(0, 4, 17)
WAVE = np.sin(GRID)
IMAGE = np.reshape(MATRIX, (10, 12))
KERNEL = OTHER_MATRIX[:3, :3]
WITH_NAN = np.where(MATRIX > 1.5, np.nan, MATRIX)
IGNORES_OUTPUT = "it fills an output only if that is an instance of numpy.ndarray"


def cases():
    for part in (
        _special,
        _fft,
        _statistics,
        _hypothesis_tests,
        _windows,
        _filter_design,
        _filtering,
        _image_filters,
        _image_measurements,
        _calculus,
        _interpolation,
        _clusters,
        _rotations,
        _others,
    ):
        yield from part()


def _uses(attribute):
    return f"it uses an array's `.{attribute}`, which the standard lacks"


def _special():
    unary = """cbrt cosdg cosm1 cotdg ellipk ellipkm1 entr erf erfc erfcx erfinv exp1 exp10 exp2
        exprel expi expit gamma gammaln gammasgn i0 i0e i1 i1e j0 j1 k0 k0e k1 k1e log_ndtr loggamma
        logit ndtr ndtri psi rgamma sinc sindg spence tandg y0 y1 zetac"""
    binary = """betaln binom boxcox boxcox1p chdtr chdtrc chdtri gammainc gammaincc gammainccinv
        gammaincinv huber inv_boxcox inv_boxcox1p kl_div pdtr pdtrc poch pseudo_huber rel_entr stdtr
        stdtrit xlog1py xlogy"""
    ternary = "betainc betaincc betaincinv fdtr fdtrc fdtri gdtr gdtrc hyp1f1 radian"
    yield from each(special, unary, FRACTIONS)
    yield from each(special, binary, FRACTIONS, OTHER_FRACTIONS)
    yield from each(special, ternary, FRACTIONS + 1, 2.5, OTHER_FRACTIONS)
    yield from each(special, "expn pdtri polygamma yn", COUNTS, FRACTIONS)
    yield from each(special, "bdtr bdtrc bdtri nbdtr nbdtrc nbdtri", COUNTS, COUNTS + 2, FRACTIONS)
    yield from each(special, "lpmv", 1, COUNTS, FRACTIONS)
    yield from each(special, "multigammaln zeta", FRACTIONS + 2, 2)
    for axis in (None, 1):
        yield from each(special, "logsumexp softmax log_softmax", MATRIX, axis=axis)
    yield from each(special, "logsumexp", MATRIX, axis=0, b=OTHER_MATRIX, return_sign=True)
    yield from each(special, "logsumexp", MATRIX + 1j * OTHER_MATRIX, keepdims=True)


def _fft():
    real = "rfft ihfft rfftn rfft2 ihfftn ihfft2 dct idct dst idst dctn idctn dstn idstn"
    of_complex = "fft ifft irfft hfft fftn ifftn fft2 ifft2 irfftn irfft2 hfftn hfft2"
    for norm, x in (("backward", MATRIX), ("ortho", MATRIX.astype(np.float32))):
        yield from each(fft, real, x, norm=norm)
        yield from each(fft, of_complex, x + 1j * x[::-1], norm=norm)
    yield from each(fft, "fft irfft dct", MATRIX, n=9, axis=0, overwrite_x=False)
    yield from each(fft, "fftn rfftn irfftn", MATRIX, s=(7, 30), axes=(1, 0))
    yield from each(fft, "fftshift ifftshift", MATRIX)
    yield from each(fft, "fftfreq rfftfreq", 9, 0.1, xp=XP)
    yield from each(fft, "fht ifht", FRACTIONS, 0.1, 0.5, bias=0.1)


def _statistics():
    reductions = """describe differential_entropy entropy gmean gstd gzscore hmean iqr kstat
        kstatvar kurtosis median_abs_deviation mode sem skew tmax tmean tmin tsem tstd tvar
        variation zscore circmean circstd circvar lmoment rankdata"""
    for axis in (0, 1, None):
        yield from each(stats, reductions, np.reshape(POSITIVE, (10, 12)), axis=axis)
    yield from each(stats, "skew kurtosis zscore variation iqr", WITH_NAN, nan_policy="propagate")
    for sample in (COUNTS, FRACTIONS.astype(np.float32)):
        for one in each(stats, reductions, sample):
            yield one.but(name=f"{one.name} of {sample.dtype}")
    yield from each(stats, "gmean hmean", POSITIVE, weights=POSITIVE[::-1])
    yield from each(stats, "pmean", POSITIVE, 1.5)
    yield from each(stats, "moment", MATRIX, order=3)
    yield from each(stats, "tmean tvar tstd tsem", MATRIX, limits=(-1, 1))
    yield from each(stats, "trim_mean", MATRIX, 0.2)
    yield from each(stats, "sigmaclip", VECTOR, 1.5, 1.5)
    yield from each(stats, "zmap entropy", POSITIVE, POSITIVE[::-1])
    yield from each(stats, "mode", COUNTS, keepdims=True)
    yield from each(stats, "boxcox_llf yeojohnson_llf", 0.7, POSITIVE)
    for method in ("average", "min", "max", "dense", "ordinal"):
        yield from each(stats, "rankdata", COUNTS, method=method)
    for method in ("linear", "hazen", "inverted_cdf", "closest_observation", "harrell-davis"):
        yield from each(stats, "quantile", MATRIX, FRACTIONS[:3, None], method=method)
    yield from each(stats, "quantile", WITH_NAN, 0.3, nan_policy="omit")
    for method in ("van es", "ebrahimi", "correa"):
        yield from each(stats, "differential_entropy", MATRIX, method=method)
    for method in ("bh", "by"):
        yield from each(stats, "false_discovery_control", FRACTIONS**3, method=method)
    yield case("scipy.stats.directional_stats", lambda x: vars(stats.directional_stats(x)), MATRIX)


def _hypothesis_tests():
    def outcome(name):
        def call(*samples, **options):
            result = getattr(stats, name)(*samples, **options)
            return result.statistic, result.pvalue

        return call

    def tests(names, *samples, **options):
        for name in names.split():
            yield case(f"scipy.stats.{name}", outcome(name), *samples, **options)

    def mean(x, axis):
        return x.__array_namespace__().mean(x, axis=axis)

    def gap(x, y, axis):
        return mean(x, axis) - mean(y, axis)

    def uniform(x):
        return x

    paired = """ttest_ind ttest_rel pearsonr brunnermunzel epps_singleton_2samp ansari mood wilcoxon
        cramervonmises_2samp mannwhitneyu chatterjeexi spearmanrho"""
    several = "f_oneway alexandergovern kruskal friedmanchisquare bartlett levene fligner"
    yield from tests("skewtest kurtosistest normaltest jarque_bera", MATRIX)
    yield from tests("chisquare power_divergence", POSITIVE)
    yield from tests(paired, MATRIX, OTHER_MATRIX, axis=0)
    yield from tests(paired, VECTOR, OTHER_VECTOR)
    yield from tests(several, MATRIX, OTHER_MATRIX, POSITIVE)
    yield from tests("ttest_1samp", MATRIX, 0.1, alternative="less")
    yield from tests("ttest_ind", MATRIX, OTHER_MATRIX, equal_var=False)
    yield from tests("ttest_ind_from_stats", VECTOR, FRACTIONS, 9, OTHER_VECTOR, FRACTIONS, 7)
    yield from tests("ks_1samp cramervonmises", FRACTIONS, uniform)
    for method in ("fisher", "pearson", "tippett", "stouffer", "mudholkar_george"):
        yield from tests("combine_pvalues", FRACTIONS, method=method)
    yield from tests("permutation_test", (VECTOR[:5], OTHER_VECTOR[:4]), gap)
    for name in ("pearsonr", "ttest_ind"):
        yield case(
            f"scipy.stats.{name}.confidence_interval",
            lambda x, y, name=name: getattr(stats, name)(x, y).confidence_interval(),
            VECTOR,
            OTHER_VECTOR,
        )
    for method in ("percentile", "basic", "BCa"):
        yield from each(stats, "bootstrap", (VECTOR,), mean, n_resamples=99, method=method, rng=0)
    yield case(
        "scipy.stats.monte_carlo_test",
        lambda x, null: stats.monte_carlo_test(x, lambda size: null, mean, n_resamples=24),
        VECTOR[:5],
        MATRIX,
    )
    yield case(
        "scipy.stats.power",
        lambda x, sizes: stats.power(
            lambda x, axis: stats.ttest_1samp(x, 1.0, axis=axis),
            lambda size: x,
            sizes,
            n_resamples=24,
        ),
        MATRIX,
        np.array(5),
    )


def _windows():
    plain = """boxcar triang parzen bohman blackman nuttall blackmanharris flattop bartlett hann
        tukey barthann hamming cosine exponential taylor lanczos"""
    yield from each(signal.windows, plain, 12, xp=XP)
    yield from each(signal.windows, plain, 12, sym=False, xp=XP)
    yield from each(signal.windows, "kaiser kaiser_bessel_derived gaussian chebwin", 12, 50, xp=XP)
    yield from each(signal.windows, "general_hamming", 12, 0.6, xp=XP)
    yield from each(signal.windows, "general_gaussian", 12, 1.5, 3, xp=XP)
    yield from each(signal.windows, "general_cosine", 12, FRACTIONS[:3])
    yield from each(signal, "get_window", ("tukey", 0.3), 12, xp=XP)


def _filter_design():
    b, a = signal.butter(4, 0.3)
    zeros, poles, gain = signal.cheby2(4, 30, 0.3, output="zpk")
    sections, band = signal.butter(4, 0.3, output="sos"), np.array([0.2, 0.4])
    edges, gains = np.array([0, 0.3, 0.5, 1]), np.array([1.0, 1, 0, 0])
    yield from each(signal, "buttap besselap", 5, xp=XP)
    yield from each(signal, "cheb1ap cheb2ap", 5, 3, xp=XP)
    yield from each(signal, "ellipap", 5, 1, 40, xp=XP)
    for output in ("ba", "zpk", "sos"):
        yield from each(signal, "butter bessel iirfilter", 3, band, btype="bandpass", output=output)
        yield from each(signal, "cheby1 cheby2", 3, 5, band, btype="bandstop", output=output)
        yield from each(signal, "ellip", 3, 1, 40, band, btype="bandpass", output=output)
    yield from each(
        signal, "buttord cheb1ord cheb2ord ellipord iirdesign", band, np.array([0.1, 0.5]), 3, 40
    )
    yield from each(signal, "iirnotch iirpeak iircomb", 0.25, 30, xp=XP)
    yield from each(signal, "gammatone", 440, "iir", fs=16000, xp=XP)
    yield from each(signal, "bilinear lp2bp lp2bs lp2hp lp2lp normalize lfilter_zi", b, a)
    yield from each(signal, "tf2sos tf2zpk", np.array([1, 0.5, 0.2]), np.array([1, -0.3, 0.4]))
    yield from each(signal, "freqs freqz", b, a, worN=FRACTIONS)
    yield from each(signal, "freqz", b, worN=16, whole=True)
    yield from each(signal, "group_delay", (b, a), FRACTIONS)
    yield from each(signal, "lp2bp_zpk lp2bs_zpk lp2hp_zpk lp2lp_zpk", zeros, poles, gain, 0.5)
    yield from each(signal, "bilinear_zpk", zeros, poles, gain, 2.0)
    yield from each(signal, "zpk2sos zpk2tf", zeros, poles, gain)
    yield from each(signal, "freqs_zpk freqz_zpk", zeros, poles, gain, FRACTIONS)
    yield from each(signal, "sos2tf sos2zpk sosfilt_zi freqz_sos", sections)
    yield from each(signal, "abcd_normalize", KERNEL, KERNEL[:, :1], KERNEL[:1])
    yield from each(signal, "firwin", 11, band, pass_zero=False)
    yield from each(signal, "firwin2 firls", 11, edges, gains)
    yield from each(signal, "remez", 11, edges / 2, gains[1:3])
    yield from each(signal, "savgol_coeffs", 7, 2, xp=XP)
    taps = signal.firwin(11, 0.3)
    yield from excused(
        "it takes the logarithm of a rounding error, which differs between two FFTs",
        each(signal, "minimum_phase", taps, n_fft=64, method="hilbert"),
    )
    yield from excused(_uses("real"), each(signal, "minimum_phase", taps, n_fft=64))


def _filtering():
    b, a = signal.butter(3, 0.3)
    long = np.sin(np.arange(1000) ** 1.5)
    for mode in ("full", "same", "valid"):
        products = "convolve correlate fftconvolve oaconvolve"
        yield from each(signal, products, long, VECTOR[:9], mode=mode)
        yield from each(signal, f"{products} convolve2d correlate2d", IMAGE, KERNEL, mode=mode)
    yield from each(signal, "oaconvolve", np.reshape(long, (4, 250)), MATRIX[:4], axes=1)
    yield from each(signal, "oaconvolve", np.outer(long[:90], long[:80]), KERNEL, axes=(0, 1))
    yield from each(signal, "convolve correlate", COUNTS, COUNTS[:4], method="fft")
    yield from each(signal, "choose_conv_method deconvolve", VECTOR, a)
    yield from each(signal, "lfilter filtfilt", b, a, MATRIX, axis=0)
    yield from each(signal, "lfilter", b, a, VECTOR, zi=FRACTIONS[:3])
    yield from each(signal, "lfiltic", b, a, VECTOR[:2], VECTOR[2:4])
    yield from each(signal, "sosfilt sosfiltfilt", signal.butter(4, 0.3, output="sos"), VECTOR)
    yield from each(signal, "detrend envelope hilbert hilbert2 medfilt medfilt2d wiener", IMAGE)
    yield from each(signal, "detrend", IMAGE, type="constant")
    yield from each(signal, "detrend", IMAGE, bp=4, axis=0)
    yield from each(signal, "cspline1d qspline1d", VECTOR)
    yield from each(signal, "cspline1d_eval qspline1d_eval", VECTOR, GRID * 12 - 3)
    yield from each(signal, "cspline2d spline_filter", np.outer(VECTOR, OTHER_VECTOR))
    yield from each(signal, "gauss_spline", VECTOR, 3)
    yield from each(signal, "order_filter", IMAGE, np.eye(3), 1)
    for count in (15, 16, 64):
        yield from each(signal, "resample", VECTOR, num=count)
        yield from each(signal, "resample", VECTOR + 1j * OTHER_VECTOR, num=count, window="hann")
    yield from each(signal, "resample_poly", MATRIX, 3, 2, padtype="mean")
    yield from each(signal, "upfirdn", b, VECTOR, 3, 2)
    for mode in ("interp", "mirror"):
        yield from each(signal, "savgol_filter", MATRIX, 7, 2, axis=0, mode=mode)
    yield from each(signal, "vectorstrength", FRACTIONS, GRID[1:])


def _image_filters():
    def with_output(names, image, *arguments, excuse=""):
        yield from each(ndimage, names, image, *arguments)
        output = np.zeros_like(image)
        yield from excused(excuse, each(ndimage, names, image, *arguments, output=output))

    def into_a_view(image, whole):
        return ndimage.uniform_filter(image, 3, output=whole[1, ::-1, :])

    def largest(windows, axis):
        return windows.__array_namespace__().max(windows, axis=axis)

    def shorten(line, out):
        out[...] = line[1:-1] * 2

    sized = """black_tophat white_tophat grey_closing grey_dilation grey_erosion grey_opening
        maximum_filter minimum_filter median_filter uniform_filter maximum_filter1d minimum_filter1d
        uniform_filter1d gaussian_filter gaussian_filter1d gaussian_gradient_magnitude
        gaussian_laplace"""
    binary = """binary_closing binary_dilation binary_erosion binary_fill_holes binary_hit_or_miss
        binary_opening binary_propagation"""
    fourier = "fourier_ellipsoid fourier_gaussian fourier_shift fourier_uniform"
    yield from with_output(sized, IMAGE, 3)
    yield from with_output("laplace prewitt sobel spline_filter spline_filter1d", IMAGE)
    yield from with_output("convolve correlate", IMAGE, KERNEL)
    yield from with_output("convolve1d correlate1d", IMAGE, KERNEL[0])
    yield from with_output("percentile_filter rank_filter", IMAGE, 2, 3)
    yield from with_output("generic_filter", IMAGE, np.ptp, 3)
    yield from with_output("generic_filter1d", IMAGE, shorten, 3)
    yield from with_output("generic_gradient_magnitude generic_laplace", IMAGE, ndimage.sobel)
    yield from with_output(binary, IMAGE > -0.5, excuse=IGNORES_OUTPUT)
    yield from with_output(
        "morphological_gradient morphological_laplace", IMAGE, 3, excuse=IGNORES_OUTPUT
    )
    yield from with_output(fourier, IMAGE + 0j, 2)
    yield from with_output("affine_transform", IMAGE, KERNEL[:2, :2])
    yield from with_output("geometric_transform", IMAGE, lambda at: (at[0] / 2, at[1] - 0.5))
    yield from with_output("map_coordinates", IMAGE, np.stack([IMAGE, -IMAGE]) + 3)
    yield from with_output("shift zoom", IMAGE, 1.02)
    yield from with_output("rotate", IMAGE, 30, (1, 0), False)
    yield case(
        "scipy.ndimage.uniform_filter(output=a view)", into_a_view, IMAGE, IMAGE + [[[0]]] * 2
    )
    yield case("scipy.ndimage.sobel(output=the input)", lambda x: ndimage.sobel(x, output=x), IMAGE)
    for options in ({}, {"output": IMAGE}, {"output": IMAGE, "batch_memory": 2000}):
        yield from each(ndimage, "vectorized_filter", IMAGE, largest, size=3, **options)
    for mode in ("constant", "nearest", "mirror", "wrap", "valid"):
        yield from each(ndimage, "vectorized_filter", IMAGE, largest, size=(2, 3), mode=mode)
    yield from each(ndimage, "vectorized_filter", IMAGE, largest, footprint=KERNEL > 0)


def _image_measurements():
    mask = IMAGE > 0.3
    labels, _ = ndimage.label(mask)
    measures = """center_of_mass extrema maximum maximum_position mean median minimum
        minimum_position standard_deviation sum_labels variance"""
    distances = "distance_transform_bf distance_transform_cdt distance_transform_edt"
    yield from each(ndimage, measures, IMAGE, labels, index=np.array([1, 2, 3]))
    yield from each(ndimage, f"{distances} label", mask)
    yield from excused(IGNORES_OUTPUT, each(ndimage, "label", mask, output=labels * 0))
    yield from excused(
        IGNORES_OUTPUT,
        each(ndimage, "distance_transform_edt", mask, return_indices=True, distances=IMAGE * 0),
    )
    yield from each(ndimage, "find_objects value_indices", labels)
    yield from each(ndimage, "histogram", IMAGE, -1, 1, 4)
    yield from each(ndimage, "iterate_structure", KERNEL > 0, 2)
    yield from each(ndimage, "labeled_comprehension", IMAGE, labels, COUNTS, np.ptp, float, 0)
    yield from each(ndimage, "watershed_ift", (abs(IMAGE) * 50).astype(np.uint8), labels)


def _calculus():
    def cubic(x):
        return x**3 - 2 * x - 5

    def bowl(x):
        return (x - 1.25) ** 2

    def integral(low, high):
        result = integrate.cubature(cubic, low, high)
        return result.estimate, result.status

    def sampled(low, high):
        points = stats.qmc.Halton(2, seed=0)
        return integrate.qmc_quad(lambda x: x[0, ...] * x[1, ...], low, high, qrng=points)

    yield from each(integrate, "trapezoid cumulative_trapezoid cumulative_simpson", WAVE, x=GRID**2)
    yield from each(integrate, "trapezoid cumulative_trapezoid cumulative_simpson", MATRIX, axis=0)
    yield from each(integrate, "romb", WAVE)
    yield case("scipy.integrate.cubature", integral, FRACTIONS[:2], FRACTIONS[:2] + 1)
    yield case("scipy.integrate.qmc_quad", sampled, FRACTIONS[:2], FRACTIONS[:2] + 1)
    yield from each(integrate, "tanhsinh", cubic, FRACTIONS, FRACTIONS + 1)
    yield from excused(_uses("sum"), each(integrate, "nsum", lambda k: 1 / k**2, GRID[4:6], 20.0))
    yield from each(differentiate, "derivative", cubic, VECTOR)
    yield from each(differentiate, "jacobian", optimize.rosen, VECTOR[:3])
    yield from excused(
        _uses("sum"),
        each(differentiate, "hessian", optimize.rosen, VECTOR[:3]),
    )
    yield from each(optimize, "rosen rosen_der rosen_hess", VECTOR)
    yield from each(optimize, "rosen_hess_prod", VECTOR, OTHER_VECTOR)
    yield from each(elementwise, "find_root", cubic, (FRACTIONS, FRACTIONS + 3))
    yield from each(elementwise, "find_minimum", bowl, (FRACTIONS - 2, FRACTIONS, FRACTIONS + 4))
    yield from each(elementwise, "bracket_root", cubic, FRACTIONS)
    yield from each(elementwise, "bracket_minimum", bowl, FRACTIONS)


def _interpolation():
    def curves(names, *arguments, at=FRACTIONS * 4, **options):
        for name in names.split():

            def evaluate(at, *arguments, name=name, **options):
                return getattr(interpolate, name)(*arguments, **options)(at)

            yield case(f"scipy.interpolate.{name}", evaluate, at, *arguments, **options)

    def calculus(x, y):
        spline = interpolate.make_interp_spline(x, y)
        return spline.derivative()(x), spline.antiderivative()(x), spline.integrate(0, 3)

    knots = np.array([0.0, 0, 0, 0, 1, 2, 3, 4, 4, 4, 4])
    plane = np.stack([FRACTIONS, OTHER_FRACTIONS], axis=1)
    splines = """make_interp_spline make_smoothing_spline make_splrep PchipInterpolator CubicSpline
        Akima1DInterpolator"""
    yield from curves(splines, GRID, WAVE)
    yield from curves("CubicSpline", GRID, WAVE, bc_type="natural")
    yield from curves("CubicHermiteSpline", GRID, WAVE, np.cos(GRID))
    yield from curves("make_lsq_spline", GRID, WAVE, knots)
    yield from curves("BSpline", knots, VECTOR[:7], 3)
    yield from curves("PPoly BPoly", MATRIX[:3, :4], GRID[::4])
    yield from curves("NdBSpline", (knots, knots), IMAGE[:7, :7], 3, at=plane)
    yield from curves("RegularGridInterpolator", (GRID[:10], GRID[:12]), IMAGE, at=plane)
    yield from excused(
        _uses("view"),
        curves("RBFInterpolator", plane, VECTOR, at=plane / 2),
    )
    yield case("scipy.interpolate.BSpline's calculus", calculus, GRID, WAVE)
    yield case(
        "scipy.interpolate.generate_knots",
        lambda x, y: list(interpolate.generate_knots(x, y, s=1e-4)),
        GRID,
        WAVE,
    )
    yield case(
        "scipy.interpolate.make_splprep",
        lambda x, y: interpolate.make_splprep([x, y])[0](x / 4),
        GRID,
        WAVE,
    )


def _clusters():
    distances = np.abs(VECTOR[:28])
    tree = hierarchy.linkage(distances, "ward")
    depths, flat = hierarchy.inconsistent(tree), hierarchy.fcluster(tree, 3, "maxclust")
    of_tree = """cophenet inconsistent to_mlab_linkage is_monotonic is_valid_linkage num_obs_linkage
        leaves_list maxdists cut_tree"""
    yield from each(vq, "whiten", MATRIX)
    yield from each(vq, "vq kmeans kmeans2", MATRIX, MATRIX[:3])
    yield from each(vq, "kmeans kmeans2", MATRIX, 3, rng=0)
    yield from each(vq, "kmeans2", MATRIX, 3, minit="++", rng=0)
    yield from each(
        hierarchy, "single complete average weighted centroid median ward linkage", MATRIX
    )
    yield from each(hierarchy, of_tree, tree)
    yield from each(hierarchy, "cophenet correspond optimal_leaf_ordering", tree, distances)
    yield from each(hierarchy, "from_mlab_linkage", hierarchy.to_mlab_linkage(tree))
    yield from each(hierarchy, "is_valid_im", depths)
    yield from each(hierarchy, "fcluster", tree, 0.8)
    yield from each(hierarchy, "fclusterdata", MATRIX, 0.8)
    yield from each(hierarchy, "is_isomorphic", flat, 4 - flat)
    yield from each(hierarchy, "leaders", tree, flat)
    yield from each(hierarchy, "maxinconsts", tree, depths)
    yield from each(hierarchy, "maxRstat", tree, depths, 1)


def _rotations():
    rotation = transform.Rotation

    def rigid(r, v):
        return transform.RigidTransform.from_components(v, r)

    def assigned(r, v):
        r[:2] = r[2:4]
        return r.as_quat()

    uses = {
        "as_quat": lambda r, v: r.as_quat(canonical=True, scalar_first=True),
        "matrix": lambda r, v: rotation.from_matrix(r.as_matrix()).as_matrix(),
        "rotvec": lambda r, v: (r * rotation.from_rotvec(v)).as_rotvec(),
        "euler": lambda r, v: (r * rotation.from_euler("zyx", v)).as_euler("XYX"),
        "mrp": lambda r, v: (r * rotation.from_mrp(v)).as_mrp(),
        "davenport": lambda r, v: r.as_davenport(r[0].as_matrix(), "extrinsic"),
        "apply": lambda r, v: (r.apply(v), r.apply(v, inverse=True)),
        "power": lambda r, v: (r.inv() ** 0.3).magnitude(),
        "mean": lambda r, v: r.mean().as_matrix(),
        "reduce": lambda r, v: r.reduce(r[:2], r[2:5]).as_matrix(),
        "approx_equal": lambda r, v: r.approx_equal(r[0]),
        "concatenate": lambda r, v: rotation.concatenate([r[3:], r[:2]]).as_quat(),
        "setitem": assigned,
        "align_vectors": lambda r, v: rotation.align_vectors(v, r.apply(v))[0].as_matrix(),
        "Slerp": lambda r, v: transform.Slerp(range(24), r)(abs(v[:, 0])).as_matrix(),
        "rigid.apply": lambda r, v: (rigid(r, v) * rigid(r, -v).inv()).apply(v),
        "rigid.power": lambda r, v: (rigid(r, v) ** 0.5).as_matrix(),
        "rigid.mean": lambda r, v: rigid(r, v).mean().as_matrix(),
        "rigid.exp_coords": lambda r, v: transform.RigidTransform.from_exp_coords(
            rigid(r, v).as_exp_coords()
        ).as_matrix(),
        "rigid.dual_quat": lambda r, v: transform.RigidTransform.from_dual_quat(
            rigid(r, v).as_dual_quat()
        ).as_matrix(),
    }
    for name, use in uses.items():
        yield case(
            f"scipy.spatial.transform {name}",
            lambda quaternions, v, use=use: use(rotation.from_quat(quaternions), v),
            MATRIX[:, :4],
            OTHER_MATRIX[:, :3],
        )


def _others():
    yield from each(linalg, "block_diag orthogonal_procrustes", MATRIX, OTHER_MATRIX)
    yield from each(linalg, "fiedler", VECTOR)
    yield from each(constants, "lambda2nu nu2lambda", POSITIVE)
    yield from each(constants, "convert_temperature", POSITIVE, "Celsius", "Fahrenheit")
