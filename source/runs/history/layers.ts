import {getOrInsert} from '../../core/collections.js';
import {compareNaturally} from '../../core/text.js';
import type {Sample} from './samples.js';
import type {Finding, History} from './result.js';
import {type Tracks, absent} from './tracks.js';

/** With more norms than this in all, the result would run to tens of megabytes, so a layer's experts share rows. */
const mostNorms = 200_000;
/** This many of a layer's tensors with a finding still get rows of their own. */
const mostFlaggedInLayer = 16;

/** A tensor of a row, and its number among the tracks. */
type Member = {name: string; number: number};

/** A tensor whose name contains `tensorText` always has a row of its own. `saves` is how many there will be. */
export type LayerRequest = {saves: number; findings: Finding[]; tensorText?: string};

/** `model.layers.3` for `model.layers.3.mlp.up_proj.weight`, and the module's name for a tensor outside any block. */
function layerOf(tensor: string): string {
	return /^(?:.*?\.)??\d+(?=\.)/.exec(tensor)?.[0] ?? tensor.replace(/\.(?:weight|bias)$/, '');
}

/** The norm of each layer and of each of its tensors, in each save. */
export function layersOf({tensors, samples, norms}: Tracks, request: LayerRequest): History['layers'] {
	const {saves, findings, tensorText} = request;
	const isWide = tensors.size * saves > mostNorms;
	const flagged = isWide ? flaggedTensors(findings) : undefined;
	const layers = new Map<string, Map<string, Member[]>>();
	for (const [name, number] of tensors) {
		const layer = layerOf(name);
		const hasOwnRow = !flagged || flagged.has(name) || (tensorText !== undefined && name.includes(tensorText));
		const row = hasOwnRow ? name : layer + name.slice(layer.length).replaceAll(/(?<=\.)\d+(?=\.|$)/g, '*');
		const rows = getOrInsert(layers, layer, () => new Map<string, Member[]>());
		getOrInsert(rows, row, () => []).push({name, number});
	}

	const describe = (name: string, members: Member[]) => {
		const joint = norms.map(ofSave => jointNorm(ofSave, members));
		return {name, norms: joint, changes: changesPerStep(samples, joint)};
	};

	return byName([...layers].map(([layer, rows]) => ({
		...describe(layer, [...rows.values()].flat()),
		tensors: byName([...rows].map(([row, members]) => describe(members[1] ? row : members[0]!.name, members))),
	})));
}

const byName = <Row extends {name: string}>(rows: Row[]): Row[] =>
	rows.toSorted((a, b) => compareNaturally(a.name, b.name));

function flaggedTensors(findings: Finding[]): Set<string> {
	const byLayer = new Map<string, Set<string>>();
	for (const {tensor} of findings.flatMap(({tensors}) => tensors)) {
		const names = getOrInsert(byLayer, layerOf(tensor), () => new Set());
		if (names.size < mostFlaggedInLayer) {
			names.add(tensor);
		}
	}

	return new Set([...byLayer.values()].flatMap(names => [...names]));
}

function jointNorm(norms: Float64Array, members: Member[]): number | null {
	let squares: number | undefined;
	for (const {number} of members) {
		const norm = norms[number] ?? absent;
		squares = norm === absent ? squares : (squares ?? 0) + (norm * norm);
	}

	return squares !== undefined && Number.isFinite(squares) ? Math.sqrt(squares) : null;
}

function changesPerStep(samples: Sample[], norms: Array<number | null>): Array<number | null> {
	let before: {step: number; norm: number} | undefined;
	return norms.map((norm, index) => {
		const {step} = samples[index]!;
		if (norm === null) {
			return null;
		}

		// A tensor that stays at zero has not changed, although the quotient is NaN.
		const relative = norm === before?.norm ? 0 : (norm / (before?.norm ?? Number.NaN)) - 1;
		const change = relative / (step - (before?.step ?? 0));
		before = {step, norm};
		return Number.isFinite(change) ? change : null;
	});
}
