// The settings of the fields that several forms share.
import {useState} from 'react';
import type {exportCommand} from '../../api/export.js';
import type {Inspection} from '../../api/inspect.js';
import {type WriterName, quantisationsOf, writers} from '../../models/writers/index.js';
import {exportsDirectory} from '../../runs/root.js';
import type {Save} from '../../runs/save.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import {join} from '../../storage/location.js';
import {useServices} from '../context.js';
import {useHeldInput} from '../hooks/input.js';
import {type CommandAnswer, useInspection} from '../hooks/loading.js';
import {useSnapshot} from '../hooks/snapshot.js';
import {type ActionTarget, spansRuns} from '../targets.js';
import type {FieldSettings, FormSettings} from './command-form.js';

export const placeIf = (isShown: boolean, otherwise: 'more' | 'none' = 'none'): FieldSettings =>
	({place: isShown ? 'main' : otherwise});

/** Where a job writes, and where it runs. `name` is the output's name in the exports directory. */
export function useOutputSettings(targets: ActionTarget[]) {
	const {options, hasSlurm} = useServices();
	const [offersSlurm] = useState(hasSlurm);
	const sweep = useSnapshot(({isSweep, directory}) => isSweep ? directory : undefined);
	// A sweep's exports go beside the sweep, since beside a run they would be taken for one more run.
	const exportsRoot = options.exportsDir ?? exportsDirectory(sweep ?? targets[0]!.run.root);
	const runFolder = sweep !== undefined && !spansRuns(targets) ? targets[0]!.run.name : '';

	return (name: string, editedDestination: string | undefined) => {
		const suggestion = join(exportsRoot, runFolder, name);
		return {
			destination: {suggestion},
			// Nothing in a bucket is ever replaced.
			others: {
				overwrite: placeIf(capabilitiesOf(editedDestination ?? suggestion).hasAtomicRename),
				slurm: placeIf(offersSlurm),
			},
		};
	};
}

/** A checkpoint's metadata, which decides the fields. Keys that are typed while it is read act afterwards. */
export function useAwaitedInspection(save: Save): CommandAnswer<Inspection> & {isRead: boolean} {
	const answer = useInspection(save);
	const isRead = answer.result !== undefined || answer.error !== undefined;
	useHeldInput(!isRead);
	return {...answer, isRead};
}

type ModelChoices = {to?: string; mergeLora?: string | boolean; quantize?: string};

const formats = new Map(Object.entries(writers).map(([name, {description}]) => [name, `Writes ${description}.`]));

/** For the commands that write a model. */
export function modelSettings(inspection: Inspection | undefined, {to = 'hf'}: ModelChoices) {
	const {adapter, trainer, quantisation} = inspection ?? {};
	const recordedBase = adapter?.holds_base ? 'in the checkpoint' : adapter?.base ?? 'not recorded';
	return {
		mergeLora: placeIf(Boolean(adapter), 'more'),
		base: {place: 'main', unset: recordedBase},
		loraAlpha: placeIf(adapter?.alpha === null, 'more'),
		adapterOnly: placeIf(Boolean(adapter), 'more'),
		to: {unset: 'hf', choices: formats},
		quantize: {
			...placeIf(quantisationsOf(to as WriterName).length > 0),
			unset: 'no',
			choices: new Map(quantisationsOf(to as WriterName).map(name => [name, undefined])),
		},
		dequantize: placeIf(Boolean(quantisation), 'more'),
		config: {place: 'main', unset: trainer ? `needed to convert from ${trainer}` : 'the checkpoint\'s own'},
		deriveConfig: placeIf(trainer === 'megatron', 'more'),
		raw: {place: 'main'},
		maxShardSize: {place: to === 'hf' ? 'more' : 'none'},
	} satisfies FormSettings<typeof exportCommand>;
}

/** For the name of the output: `-merged`, `-dcp`, `-q4_k_m.gguf`. */
export function modelSuffix({to = 'hf', mergeLora, quantize}: ModelChoices): string {
	const merged = mergeLora === 'yes' || mergeLora === true ? '-merged' : '';
	const scheme = quantisationsOf(to as WriterName).find(name => name === quantize);
	const format = to === 'gguf' ? '.gguf' : `-${to}`;
	return merged + (scheme ? `-${scheme}` : '') + (to === 'hf' ? '' : format);
}
