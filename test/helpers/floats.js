// Half-precision floats by plain arithmetic, to check the kernels' bit tricks against.
export const halves = {BF16: {fraction: 7, bias: 127}, F16: {fraction: 10, bias: 15}};

export function decodeHalf(dtype, bits) {
	const {fraction, bias} = halves[dtype];
	const sign = bits >= 0x80_00 ? -1 : 1;
	const exponent = Math.floor((bits % 0x80_00) / (2 ** fraction));
	const mantissa = (bits % (2 ** fraction)) / (2 ** fraction);
	if (exponent === (2 * bias) + 1) {
		return mantissa === 0 ? sign * Infinity : Number.NaN;
	}

	return sign * (exponent === 0 ? mantissa * (2 ** (1 - bias)) : (1 + mantissa) * (2 ** (exponent - bias)));
}

/** The nearest value that the type holds, with ties to even. */
export function roundToHalf(dtype, value) {
	const {fraction, bias} = halves[dtype];
	if (!Number.isFinite(value) || value === 0) {
		return value;
	}

	const unit = 2 ** (Math.max(Math.floor(Math.log2(Math.abs(value))), 1 - bias) - fraction);
	const units = Math.abs(value) / unit;
	const rounded = (units % 1 === 0.5 ? 2 * Math.round(units / 2) : Math.round(units)) * unit;
	return Math.sign(value) * (rounded >= 2 ** (bias + 1) ? Infinity : rounded);
}
