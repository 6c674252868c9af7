import {literalOf} from './literals.js';
import {op} from './opcodes.js';
import {PickleScanner} from './scanner.js';
import {PackedNumbers, type Value} from './values.js';

const numberOpcodes = new Set<number>([op.BININT1, op.BININT2, op.BININT, op.LONG1, op.BINFLOAT]);

// Python appends to a list in batches of 1,000. Shorter ones are not worth packing.
const shortestBatch = 256;

/**
To be called just after a MARK. If a long batch of numbers follows and is then appended to a list, this packs the
numbers and moves the scanner on to the APPENDS. Otherwise it returns undefined, and leaves the scanner where it is.
*/
export function packNumbers(scanner: PickleScanner): PackedNumbers | undefined {
	const {data, path, end: start} = scanner;
	// What is packed is a view of the data, so a window that moves on would stay in memory.
	if (!scanner.holdsAll) {
		return undefined;
	}

	const ahead = new PickleScanner(data, path, start);
	let count = 0;
	while (numberOpcodes.has(data[ahead.end]!)) {
		ahead.next();
		count++;
	}

	if (count < shortestBatch || data[ahead.end] !== op.APPENDS) {
		return undefined;
	}

	scanner.end = ahead.end;
	return new PackedNumbers(data.subarray(start, ahead.end), (): Value[] => {
		const again = new PickleScanner(data, path, start);
		return Array.from({length: count}, () => literalOf(again.next(), again)!);
	});
}
