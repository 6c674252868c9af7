// Tells a bucket what a batch of steps will read, so that it can fetch ahead. A wrong hint only costs time.
import {type Box, intersect, offsetOf, span} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import type {ExpectedRead} from '../../storage/storage.js';
import {inputsOf} from '../operands.js';
import {type Step, type StepRegion, type StepTensor, expressionsOfStep} from '../steps.js';

type RegionRead = {region: StepRegion; read: ExpectedRead};

// A zip's directory is at its end, and is read first. A small archive is fetched whole anyway.
const smallArchiveBytes = 2 ** 18;
const zipDirectoryBytes = 2 ** 13;

// The bucket notices by itself that a longer region is being read from start to end.
const longestAnnouncedCheck = 2 ** 22;

const isRemote = (path: string): boolean => capabilitiesOf(path).isRemote;

/** The reads from buckets in a batch. Step `n` lasts from the moment `n` to `n + 1`. */
export function expectedReadsOf(steps: Step[]): ExpectedRead[] {
	const reads: ExpectedRead[] = [];
	const regionsRead = new Set<number>();
	for (const [moment, step] of steps.entries()) {
		if (step.kind === 'check') {
			const {id, path, offset, length} = step.region;
			if (isRemote(path) && !regionsRead.has(id) && length <= longestAnnouncedCheck) {
				reads.push({path, offset, length, from: moment, until: moment + 1});
			}
		} else if ('box' in step) {
			const inputs = expressionsOfStep(step).flatMap(each => inputsOf(each, step.box));
			for (const {tensor, box} of inputs.filter(input => isRemote(input.tensor.pieces[0]?.region.path ?? ''))) {
				for (const {region, read} of readsOfBox(tensor, box, moment)) {
					regionsRead.add(region.id);
					reads.push(read);
				}
			}
		}
	}

	return reads;
}

// A box is read from its first row to its last, so row shards follow each other and column shards overlap in time.
function * readsOfBox(tensor: StepTensor, box: Box, moment: number): Generator<RegionRead> {
	const width = widthOf(tensor.dtype);
	const momentOf = (row: number): number => moment + ((row - (box.start[0] ?? 0)) / (box.size[0] ?? 1));
	for (const piece of tensor.pieces) {
		const part = intersect(piece, box);
		if (!part) {
			continue;
		}

		const {region} = piece;
		const {path} = region;
		const firstRow = part.start[0] ?? 0;
		const time = {from: momentOf(firstRow), until: momentOf(firstRow + (part.size[0] ?? 1))};
		if (region.kind !== 'archive') {
			const offset = region.offset + piece.offset + (offsetOf(part.start, piece.start, piece.strides) * width);
			yield {region, read: {path, offset, length: span(part.size, piece.strides) * width, ...time}};
			continue;
		}

		yield {region, read: {path, offset: region.offset, length: region.length, ...time}};
		if (region.length > smallArchiveBytes) {
			const offset = region.offset + region.length - zipDirectoryBytes;
			yield {region, read: {path, offset, length: zipDirectoryBytes, from: time.from, until: time.from}};
		}
	}
}
