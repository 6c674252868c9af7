// A hash that tells changed weights from unchanged ones, several times as fast as a CRC. It resists no attacker.

// Stores 128 bytes of state at `state`. Each of four chains takes every fourth vector.
export function fingerprint(from: usize, length: usize, state: usize): void {
	let a = i64x2.splat(0), b = a, c = a, d = a;
	let sumA = a, sumB = a, sumC = a, sumD = a;
	for (let at = from; at < from + length; at += 64) {
		a = mixIn(a, v128.load(at));
		b = mixIn(b, v128.load(at, 16));
		c = mixIn(c, v128.load(at, 32));
		d = mixIn(d, v128.load(at, 48));
		sumA = i64x2.add(sumA, a);
		sumB = i64x2.add(sumB, b);
		sumC = i64x2.add(sumC, c);
		sumD = i64x2.add(sumD, d);
	}

	storePair(state, a, sumA);
	storePair(state + 32, b, sumB);
	storePair(state + 64, c, sumC);
	storePair(state + 96, d, sumD);
}

// Both steps can be undone, so no single change is ever lost. The shift keeps changes of high bits from cancelling.
@inline
function mixIn(chain: v128, data: v128): v128 {
	const sum = i64x2.add(chain, data);
	return v128.xor(sum, i64x2.shr_u(sum, 29));
}

@inline
function storePair(to: usize, chain: v128, sum: v128): void {
	v128.store(to, chain);
	v128.store(to, sum, 16);
}
