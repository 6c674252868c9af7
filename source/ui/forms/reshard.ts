import {limits} from '../../checkpoint/limits.js';
import {formatSize, grouped, plural} from '../../text/format.js';
import {reshardArguments} from '../../jobs/command-line.js';
import type {Row} from '../../runs/rows.js';
import {outputName} from '../../runs/save.js';
import {bar} from '../draw/charts.js';
import {
	bad, caution, dim, plain,
} from '../draw/style.js';
import {drawTable} from '../draw/table.js';
import {clamp, largest, paragraph} from '../draw/text.js';
import {type Inspected, Inspection} from '../inspection.js';
import type {Session} from '../session.js';
import {ChoiceField} from './choice-field.js';
import {Output} from './common-fields.js';
import type {Field} from './field.js';
import {Form, type Step} from './form.js';
import type {Preview} from './preview.js';
import {TextField} from './text-field.js';

const dropWarning = 'The optimizer\'s moments will start fresh. The result is not lossless: the run will not go on as it would have.';

export function reshardWizard(session: Session, {save}: Row, onStart: () => void): Form {
	let target: Target | undefined;
	const inspection: Inspection = new Inspection([save.path], () => {
		target = inspection.value && new Target(inspection.value);
		form.resume();
		session.redraw();
	});
	const optimizer = new ChoiceField('Optimizer', [
		{label: 'keep', value: false, hint: 'Its state is cut again exactly, like the weights.'},
		{label: 'drop', value: true},
	]);
	const output = new Output(session, () => `${outputName(save)}-${target?.worldSize === undefined ? 'universal' : `ws${target.worldSize}`}`);
	const refusal = ({refusal: text, isStale}: Preview, width: number): string[] => text === undefined || isStale ? [] : paragraph(text, width, bad, '✖ ');
	const warning = (width: number): string[] => optimizer.value ? paragraph(dropWarning, width, caution, '▲ ') : [];

	const steps: Step[] = [
		{
			name: 'World size',
			fields: () => target!.fields,
			draw: ({width, preview}) => [...paragraph(target!.advice, width, plain), ...refusal(preview, width), ...drawShares(preview, width)],
		},
		{
			name: 'Optimizer',
			fields: () => inspection.value?.has_optimizer ? [optimizer] : [],
			draw: ({width, preview}) => [
				...(inspection.value?.has_optimizer ? warning(width) : paragraph('It holds no optimizer state, so there is nothing to choose.', width)),
				...refusal(preview, width),
			],
		},
		{name: 'Destination', fields: () => [output.path, ...output.lastFields], draw: ({width, preview}) => preview.drawSummary(width)},
		{
			name: 'Review',
			fields: () => [],
			draw({width, preview, review}) {
				const receipt = Object.entries(preview.plan?.components ?? {});
				return [
					...review,
					...drawTable(['component', 'result'], receipt, width),
					...(preview.plan?.notes ?? []).flatMap(note => paragraph(note, width, plain, '· ')),
					...preview.drawFiles(width),
				];
			},
		},
	];

	const form = new Form(session, {
		title: `reshard ${save.name}`,
		steps,
		pending: () => target ? undefined : inspection.error ?? 'Reading the metadata…',
		jobs() {
			const request = {
				...output.request, source: save.path, worldSize: target!.worldSize, toSharded: target!.toSharded, dropOptimizer: optimizer.value,
			};
			return [{
				kind: 'reshard', subject: save.name, argv: reshardArguments(request, session.watcher.options), reads: [save.path], destination: request.destination,
			}];
		},
		onStart,
		onClose: inspection.cancel,
	});
	return form;
}

/** The format and the world size to write. */
class Target {
	private readonly inspected: Inspected;
	private readonly format: ChoiceField<boolean> | undefined;
	private readonly size: TextField | ChoiceField<number>;

	constructor(inspected: Inspected) {
		const {format, reshards_to: own, valid_world_sizes: valid = [], world_size: present} = inspected;
		const suggested = (present ?? 1) > 1 ? Math.ceil(present! / 2) : 2;
		this.inspected = inspected;
		this.format = own === null || own === 'sharded' || format === 'energon'
			? undefined
			: new ChoiceField('Format', [
				{label: format === 'deepspeed' ? 'universal' : own, value: false, hint: 'Its own trainer resumes from it.'},
				{label: 'sharded', value: true, hint: 'Row shards with a SHA-256 for each file, for the FSDP2 example.'},
			]);
		this.size = valid.length > 0
			? new ChoiceField('World size', valid.map(value => ({label: String(value), value})), Math.max(0, valid.findLastIndex(value => value <= suggested)))
			: new TextField({
				label: 'World size', kind: 'number', suggest: () => String(suggested), check: checkWorldSize,
			});
	}

	get toSharded(): boolean {
		return this.format?.value ?? this.inspected.reshards_to === null;
	}

	get worldSize(): number | undefined {
		return this.inspected.format === 'deepspeed' && !this.toSharded ? undefined : Number(this.size.value) || 0;
	}

	get fields(): Field[] {
		const format = this.format ? [this.format] : [];
		// The field that has the focus must keep its place when the other comes and goes.
		return this.inspected.format === 'deepspeed' ? [...format, ...(this.toSharded ? [this.size] : [])] : [this.size, ...format];
	}

	get advice(): string {
		const {format, world_size: present, reshards_to: own, valid_world_sizes: valid} = this.inspected;
		const sizes = valid ? `Its dataloader workers divide among ${valid.join(', ')} ranks.` : 'Any size is valid.';
		return [
			present === null ? undefined : `Saved by ${plural(present, 'rank')}.`,
			this.worldSize === undefined ? 'A universal checkpoint loads at any world size.' : sizes,
			format === 'dcp' ? 'torch loads DCP at any size as it is;' : undefined,
			own === null ? `${format === 'dcp' ? 'this' : 'This'} writes the sharded format.` : undefined,
		].filter(Boolean).join(' ');
	}
}

function checkWorldSize(text: string): string | undefined {
	return /^[1-9]\d*$/.test(text) && Number(text) <= limits.worldSize ? undefined : `The world size is a whole number from 1 to ${grouped(limits.worldSize)}.`;
}

// Neighbouring ranks with the same share are one line, so that 512 ranks take two or three.
function drawShares({plan, refusal, isStale}: Preview, width: number): string[] {
	if (isStale || !plan) {
		return refusal === undefined || isStale ? [dim('◌ planning…')] : [];
	}

	const shares = plan.shares ?? [];
	const starts = shares.flatMap((bytes, rank) => bytes === shares[rank - 1] ? [] : [rank]);
	const most = largest(shares);
	const groups = starts.map((first, index) => ({first, last: (starts[index + 1] ?? shares.length) - 1}));
	const shown = shares.length <= 8 ? shares.map((_, rank) => ({first: rank, last: rank})) : groups;
	const labels = shown.map(({first, last}) => first === last ? `rank ${first}` : `ranks ${first}-${last}`);
	const labelWidth = largest(labels.map(label => label.length));
	const cells = clamp(width - labelWidth - 15, 4, 48);
	const empty = shares.filter(bytes => bytes === 0).length;
	return [
		...(empty > 0 ? paragraph(`${plural(empty, 'rank')} would hold nothing.`, width, caution, '▲ ') : []),
		...shown.map(({first}, index) => `  ${labels[index]!.padEnd(labelWidth)}  ${bar(shares[first]! / most, cells)}  ${shares[first] === 0 ? 'empty' : formatSize(shares[first]!)}`),
	];
}
