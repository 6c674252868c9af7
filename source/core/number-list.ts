// A typed array costs some 200 bytes by itself, so a list this short is smaller as an ordinary one.
const longestOrdinary = 32;

/** A list of numbers that grows, in little memory: four bytes for each, unless one of them needs more. */
export class NumberList {
	length = 0;
	private numbers: number[] | Uint32Array | Float64Array = [];

	at(index: number): number {
		return this.numbers[index]!;
	}

	push(number: number): void {
		this.makeRoomFor(number);
		this.numbers[this.length++] = number;
	}

	append(...lists: ReadonlyArray<readonly number[]>): void {
		for (const list of lists) {
			for (const number of list) {
				this.push(number);
			}
		}
	}

	/** A copy with no room to spare. */
	values(): number[] | Uint32Array | Float64Array {
		return this.numbers.slice(0, this.length);
	}

	private makeRoomFor(number: number): void {
		const {numbers, length} = this;
		const isFull = length === (Array.isArray(numbers) ? longestOrdinary : numbers.length);
		if (!isFull && (fitsIn32Bits(number) || !(numbers instanceof Uint32Array))) {
			return;
		}

		const isNarrow = fitsIn32Bits(number)
			&& (Array.isArray(numbers) ? numbers.every(each => fitsIn32Bits(each)) : numbers instanceof Uint32Array);
		this.numbers = new (isNarrow ? Uint32Array : Float64Array)(isFull ? Math.ceil(1.5 * length) : numbers.length);
		this.numbers.set(numbers);
	}
}

const fitsIn32Bits = (number: number): boolean => number >>> 0 === number;
