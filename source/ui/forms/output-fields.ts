import {useState} from 'react';
import {messageOf} from '../../core/errors.js';
import {exportsDirectory} from '../../runs/root.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import {join} from '../../storage/location.js';
import {resolvePath} from '../../watch/jobs/option-values.js';
import {useServices} from '../context.js';
import {useSnapshot} from '../hooks/snapshot.js';
import type {ActionTarget} from '../targets.js';
import {type FormField, type TextField, fieldsOf, useChoiceField, useTextField} from './fields.js';

type OutputFields = {
	destination: TextField;
	/** These go at the end of a form. */
	lastFields: FormField[];
	request: {destination: string; overwrite: boolean; slurm: boolean};
};

/** The fields that say where a job writes, and where it runs. `name` is the output's name in the exports directory. */
export function useOutputFields(name: string, targets: ActionTarget[]): OutputFields {
	const {options, hasSlurm} = useServices();
	const [offersSlurm] = useState(hasSlurm);
	const sweep = useSnapshot(({isSweep, directory}) => isSweep ? directory : undefined);
	const runs = new Set(targets.map(({run}) => run.name));
	// A sweep's exports go beside the sweep, since beside a run they would be taken for one more run.
	const exportsRoot = options.exportsDir ?? exportsDirectory(sweep ?? targets[0]!.run.root);
	const runFolder = sweep !== undefined && runs.size === 1 ? targets[0]!.run.name : '';

	const destination = useTextField('Destination', {
		kind: 'path',
		suggestion: join(exportsRoot, runFolder, name),
		check: text => text.trim() === '' ? 'Give a destination.' : checkPath(text),
	});
	const overwrite = useChoiceField('If it exists', [
		{label: 'refuse', value: false},
		{label: 'overwrite', value: true, hint: 'The old one is replaced only once the new one is complete.'},
	]);
	const slurm = useChoiceField('Run', [
		{label: 'here', value: false},
		{label: 'run on Slurm', value: true, hint: 'Submits a job array with sbatch, and follows it.'},
	]);

	const path = destination.problem === undefined ? resolvePath(destination.value) : '';
	// Nothing in a bucket is ever replaced.
	const canOverwrite = capabilitiesOf(destination.value).hasAtomicRename;
	return {
		destination,
		lastFields: fieldsOf(canOverwrite && overwrite, offersSlurm && slurm),
		request: {destination: path, overwrite: canOverwrite && overwrite.value, slurm: slurm.value},
	};
}

// Refuses a URL that ckptop cannot reach.
function checkPath(text: string): string | undefined {
	try {
		resolvePath(text);
		return undefined;
	} catch (error) {
		return messageOf(error);
	}
}
