import path from 'node:path';
import {corrupt} from '../../checkpoint/errors.js';
import type {OptimizerSlot, Tensor} from '../../checkpoint/model.js';
import {compareNaturally} from '../../text/format.js';
import {asDict, lookUp} from '../../codecs/pickle/values.js';
import {viewOf} from '../../codecs/torch/views.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import type {OpenCheckpoint} from '../format.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {slotOf} from '../reading/names.js';
import {
	takeArchive, takeContainer, takeFile, tensorOfView,
} from '../reading/add-files.js';

/** Reads a universal checkpoint, so that a reshard's result can be verified and compared with its source. */
export function readUniversal(builder: CheckpointBuilder, tag: string): Pick<OpenCheckpoint, 'weights'> & Partial<OpenCheckpoint> {
	const zero = path.join(tag, 'zero');
	const parameters = listDirectory(zero).filter(name => isDirectory(path.join(zero, name))).toSorted(compareNaturally);
	// Whatever slot one parameter has, all must.
	const files = new Set(['fp32.pt', ...parameters.flatMap(name => listDirectory(path.join(zero, name)).filter(file => file.endsWith('.pt')))]);
	const weights: Tensor[] = [];
	const optimizer: OptimizerSlot[] = [];
	let isFlat = false;
	const read = (name: string, slot: string): void => {
		const file = path.join(zero, name, `${slot}.pt`);
		const root = takeArchive(builder, takeFile(builder, {path: file}));
		const view = viewOf(asDict(root) ? lookUp(root, 'param') : root, file, name);
		if (slot === 'fp32') {
			if (!view) {
				throw corrupt(file, `holds no tensor for ${name}.`, name);
			}

			isFlat ||= !asDict(root);
			weights.push(tensorOfView(builder, name, view));
		} else if (view) {
			optimizer.push(slotOf(name, slot, tensorOfView(builder, name, view)));
		}
	};

	for (const name of parameters) {
		for (const file of files) {
			builder.attempt(() => {
				read(name, path.basename(file, '.pt'));
			});
		}
	}

	builder.attempt(() => {
		takeContainer(builder, takeFile(builder, {path: path.join(zero, 'optimizer_state.pt')}));
	});
	builder.warnings.push('This is a universal checkpoint. It holds each trained parameter once, and no frozen weights, buffers or tied names.');
	return {
		weights,
		optimizer,
		hasOptimizer: optimizer.length > 0,
		details: {universal: true},
		unconvertible: isFlat ? 'its parameters are flat, and a universal checkpoint does not record their shapes' : undefined,
	};
}
