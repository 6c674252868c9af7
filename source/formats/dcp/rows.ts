import {isCount} from '../../core/limits.js';
import type {Value} from '../codecs/pickle/values.js';

/** Many short lists of numbers in one array, which takes far less memory than an array for each. */
export class Rows {
	/** Each row's length, followed by its numbers. */
	private numbers = new Float64Array(1024);
	private length = 0;

	/** Returns the row's position. */
	add(row: number[]): number {
		const position = this.length;
		this.length += row.length + 1;
		if (this.length > this.numbers.length) {
			const larger = new Float64Array(this.length * 2);
			larger.set(this.numbers);
			this.numbers = larger;
		}

		this.numbers[position] = row.length;
		for (const [index, number] of row.entries()) {
			this.numbers[position + 1 + index] = number;
		}

		return position;
	}

	/** The position comes out of a pickle, so it may be anything. */
	at(position: Value): number[] | undefined {
		if (!isCount(position) || position >= this.length) {
			return undefined;
		}

		const end = Math.min(this.length, position + 1 + this.numbers[position]!);
		const row: number[] = [];
		for (let index = position + 1; index < end; index++) {
			row.push(this.numbers[index]!);
		}

		return row;
	}
}
