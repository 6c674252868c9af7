import {isCount} from '../../core/limits.js';
import {createNumberList, numberAt, pushNumbers} from '../../core/number-list.js';
import type {Value} from '../codecs/pickle/values.js';

/** Many short lists of numbers in one array, which takes far less memory than an array for each. */
export class Rows {
	/** Each row's length, followed by its numbers. */
	private readonly numbers = createNumberList();

	/** Returns the row's position. */
	add(row: number[]): number {
		const position = this.numbers.length;
		pushNumbers(this.numbers, [row.length, ...row]);
		return position;
	}

	/** The position comes out of a pickle, so it may be anything. */
	at(position: Value): number[] | undefined {
		if (!isCount(position) || position >= this.numbers.length) {
			return undefined;
		}

		const end = Math.min(this.numbers.length, position + 1 + numberAt(this.numbers, position));
		const row: number[] = [];
		for (let index = position + 1; index < end; index++) {
			row.push(numberAt(this.numbers, index));
		}

		return row;
	}
}
