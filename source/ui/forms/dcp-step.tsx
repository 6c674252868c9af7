import {trainersOf} from '../../saves/table.js';
import {Note, Paragraph} from '../components/note.js';
import {useScreen} from '../hooks/use-screen.js';
import {useServices} from '../hooks/use-services.js';
import type {Target} from '../targets.js';
import {ExportForm} from './export-form.js';
import {useChoiceField} from './fields.js';
import type {Step} from './form.js';

const truth = 'Nothing is needed to resume on another number of GPUs: torch re-cuts a DCP save as it loads it.';

/** The wizard's first step for a DCP save, which needs no resharding. It offers the conversions that do help. */
export function useDcpStep(target: Target): Step {
	const {store} = useServices();
	const {close} = useScreen();
	const {name, path, fileSummary} = target.save;
	const [trainer] = trainersOf(name, fileSummary?.names ?? []);
	const conversion = useChoiceField<'nothing' | 'hf' | 'torch' | 'sharded'>('Convert to', [
		{label: 'nothing', value: 'nothing', hint: 'Leaves the wizard.'},
		{label: 'Hugging Face', value: 'hf', hint: 'A model for transformers and for serving.'},
		{label: 'torch', value: 'torch', hint: 'One state dict, as torch.save writes it.'},
		{label: 'sharded', value: 'sharded', hint: 'One file for each rank, with a SHA-256, for the FSDP2 example.'},
	]);

	function leave(): void {
		close();
		if (conversion.value === 'hf' || conversion.value === 'torch') {
			store.open(<ExportForm targets={[target]} format={conversion.value}/>);
		}
	}

	return {
		name: 'Resuming',
		lead: <Note variant='success'>{truth}</Note>,
		fields: [conversion],
		content: <Paragraph>{`To resume: ${trainer!.resume(path)}`}</Paragraph>,
		onEnter: conversion.value === 'sharded' ? undefined : leave,
	};
}
