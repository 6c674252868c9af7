// Inputs are only read. They are recognised by device and inode, so that no link or bind mount can disguise one.
import {UserError} from '../core/errors.js';
import {fileTablesOf} from '../engine/plan.js';
import type {Conversion} from '../models/conversions/conversion.js';
import {capabilitiesOf, isSameBackEnd} from '../storage/back-ends.js';
import {entriesIn, linkStatOf, realPath, statOf} from '../storage/files.js';
import {dirname, isWithin, join} from '../storage/location.js';

type Relation = 'is' | 'holds' | 'lies inside';

/** Every file that a job reads, and its inputs' directories. `sources` are the inputs as users named them. */
export function inputPaths({inputs, plan}: Conversion, sources: string[]): string[] {
	const fileTables = new Set([...inputs.map(input => input.fileTable), ...fileTablesOf(plan)]);
	const files = [...fileTables].flatMap(fileTable => fileTable.files.map(file => file.path));
	// Dataloader state is a list of files, and the directory around them is not itself an input.
	const roots = inputs.filter(input => input.format !== 'energon').map(input => input.root ?? input.path);
	return [...new Set([...sources, ...roots, ...files])];
}

/** Refuses a destination that overlaps an input in any way. `destination` is a real path. */
export function requireApart(destination: string, inputs: string[]): void {
	const {hasLinks} = capabilitiesOf(destination);
	const relationTo = hasLinks ? relationByIdentity(destination) : relationByName(destination);
	for (const input of inputs.filter(input => isSameBackEnd(input, destination))) {
		const relation = relationTo(input);
		if (relation) {
			throw overlapError(destination, relation, input);
		}
	}
}

/** Refuses to replace `targets` if an input is anywhere in them under another name. */
export function requireNoInputIn(targets: string[], inputs: string[]): void {
	const inputsByIdentity = new Map(inputs.map(input => [statOf(input)?.identity, input]));
	const visit = (target: string, path: string): void => {
		const stats = linkStatOf(path);
		const input = stats && inputsByIdentity.get(stats.identity);
		if (input !== undefined) {
			throw overlapError(target, path === target ? 'is' : 'holds', input);
		}

		for (const {name} of stats?.kind === 'directory' ? entriesIn(path) : []) {
			visit(target, join(path, name));
		}
	};

	for (const target of targets) {
		visit(target, target);
	}
}

function relationByName(destination: string): (input: string) => Relation | undefined {
	return input => {
		if (isWithin(input, destination)) {
			return input === destination ? 'is' : 'holds';
		}

		return isWithin(destination, input) ? 'lies inside' : undefined;
	};
}

function relationByIdentity(destination: string): (input: string) => Relation | undefined {
	const known = new Map<string, string[]>();
	/** The identities of a real path and of the directories above it, of those that exist. */
	const lineageOf = (path: string): string[] => {
		if (!known.has(path)) {
			const above = path === dirname(path) ? [] : lineageOf(dirname(path));
			known.set(path, [statOf(path)?.identity ?? [], above].flat());
		}

		return known.get(path)!;
	};

	const own = statOf(destination)?.identity;
	return input => {
		const identity = statOf(input)?.identity;
		if (identity !== undefined && lineageOf(destination).includes(identity)) {
			return identity === own ? 'is' : 'lies inside';
		}

		// If the input is a link, replacing the directory of either the link or its target would harm it.
		const holds = (directory: string): boolean => lineageOf(directory).includes(own!);
		const isHeld = own !== undefined && (holds(dirname(realPath(input))) || holds(realPath(dirname(input))));
		return isHeld ? 'holds' : undefined;
	};
}

function overlapError(destination: string, relation: Relation, input: string): UserError {
	const named = input === destination ? '' : ` ${input}`;
	const message = `${destination} ${relation} the input${named}. Choose a destination apart from it.`;
	return new UserError('destination-overlaps-input', message, {path: destination, input});
}
