import path from 'node:path';
import {UserError} from '../checkpoint/errors.js';
import {listSome} from '../text/format.js';
import type {Placement} from '../storage/local/commit.js';
import {
	exists, isDirectory, listDirectory, statOf,
} from '../storage/files.js';
import {stateFilesIn} from '../formats/energon/files.js';
import {staysInside} from '../formats/reading/names.js';
import type {Conversion} from '../operations/conversion.js';
import {isWithin, nearestExisting, realPathOf} from '../storage/paths.js';
import {whyNotReplaceable} from './replaceable.js';

/** The directory, within a staging, in which the outputs are written. */
export const outputDirectory = 'output';

/** Every file that a job reads, and all that belongs to its inputs. `sources` are the inputs as users named them. */
export function protectedPaths({inputs, plan}: Conversion, sources: string[]): string[] {
	const fileTables = new Set([...inputs.map(input => input.fileTable), ...plan.outputs.flatMap(({segments: [first]}) => first?.kind === 'copy' ? [first.tensor.fileTable] : [])]);
	// The directory around a list of files is not itself an input.
	const roots = inputs.filter(input => input.format !== 'energon').map(input => input.root ?? input.path);
	return [...new Set([...sources, ...roots, ...[...fileTables].flatMap(fileTable => fileTable.files.map(file => file.path))])];
}

/** Refuses a destination, a real path, that is, holds or lies inside an input. */
export function requireApart(destination: string, inputs: string[]): void {
	for (const input of inputs) {
		// A link is lost with the directory that it is in, and its data with the one that it leads to.
		for (const real of [realPathOf(input), path.join(realPathOf(path.dirname(input)), path.basename(input))]) {
			if (isWithin(real, destination) || isWithin(destination, real)) {
				const relation = real === destination ? 'is' : (isWithin(real, destination) ? 'holds' : 'lies inside');
				throw new UserError('uncoded', `${destination} ${relation} the input${real === destination ? '' : ` ${input}`}. Choose a destination apart from it.`);
			}
		}
	}
}

/** The renames that would put the outputs of these names in place. Refuses to replace what it may not. */
export function placementsOf(destination: string, {shape, names, overwrite}: {shape: Conversion['shape']; names: string[]; overwrite: boolean}): Placement[] {
	const seen = new Set<string>();
	const odd = names.find(name => !staysInside(name) || seen.size === seen.add(name).size);
	if (odd !== undefined) {
		throw new UserError('uncoded', `The checkpoint calls for a file named ${JSON.stringify(odd)}, which cannot be written: that name is taken, or outside the destination.`);
	}

	const blocker = nearestExisting(shape === 'file' ? path.dirname(destination) : destination);
	if (!isDirectory(blocker)) {
		throw new UserError('uncoded', `${blocker} is a file, but the destination needs a directory there.`);
	}

	if (shape === 'directory' || (shape === 'files' && !exists(destination))) {
		requireFreeDirectory(destination, overwrite);
		return [{staged: outputDirectory, target: destination}];
	}

	const placements = names.map(name => ({staged: path.join(outputDirectory, name), target: shape === 'file' ? destination : path.join(destination, name)}));
	const taken = placements.map(({target}) => target).filter(target => exists(target));
	const special = taken.find(target => statOf(target)!.kind !== 'file');
	if (special !== undefined) {
		throw new UserError('uncoded', `${special} is not a regular file, so it is not replaced.`);
	}

	if (!overwrite && taken.some(target => statOf(target)!.size > 0)) {
		throw new UserError('uncoded', `${listSome(taken, 1)} already ${taken.length === 1 ? 'exists' : 'exist'}. Add --overwrite to replace ${taken.length === 1 ? 'it' : 'them'}.`);
	}

	return placements;
}

function requireFreeDirectory(destination: string, overwrite: boolean): void {
	if (!exists(destination) || listDirectory(destination).length === 0) {
		return;
	}

	const reason = whyNotReplaceable(destination);
	if (reason !== undefined) {
		throw new UserError('uncoded', `${destination} is not one checkpoint or export (${reason}), so not even --overwrite replaces it. Choose another destination.`);
	}

	if (!overwrite) {
		throw new UserError('uncoded', `${destination} already exists. Add --overwrite to replace it.`);
	}
}

/** Dataloader state of ranks that no longer exist would be taken for part of the new set. */
export function leftoverWarnings(destination: string, names: string[]): string[] {
	const left = (isDirectory(destination) ? stateFilesIn(listDirectory(destination), destination) : []).map(file => path.basename(file)).filter(name => !names.includes(name));
	return left.length > 0 ? [`${destination} also holds other dataloader state, which is left as it is: ${listSome(left)}.`] : [];
}
