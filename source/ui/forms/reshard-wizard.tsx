import {Text} from 'ink';
import type {ReactNode} from 'react';
import {limits} from '../../core/limits.js';
import {grouped, plural} from '../../core/text.js';
import {outputName} from '../../runs/save.js';
import {trainersOf} from '../../saves/table.js';
import {reshardArguments} from '../../watch/jobs/command-line.js';
import {TextPage} from '../components/page.js';
import {SmallTable} from '../components/small-table.js';
import {Note, Notes, Paragraph} from '../components/text.js';
import {useScreen, useServices} from '../context.js';
import {useHeldInput} from '../hooks/input.js';
import {useInspection} from '../hooks/loading.js';
import type {Inspection} from '../results.js';
import type {ActionTarget} from '../targets.js';
import {ExportForm} from './export-form.js';
import {type FormField, fieldsOf, firstProblem, useChoiceField, useTextField} from './fields.js';
import {Form, type FormStep} from './form.js';
import {useOutputFields} from './output-fields.js';
import {CommandLine, PlanSummary, PlannedFiles, RankShares, RefusalNote} from './plan.js';
import {type FormJob, usePreview} from './preview.js';

const dropWarning = 'The optimizer\'s moments will start fresh. '
	+ 'The result is not lossless: the run will not go on as it would have.';

/** Reads the checkpoint's metadata, since the steps depend on its format. Keys typed meanwhile act afterwards. */
export function ReshardWizard({target}: {target: ActionTarget}): ReactNode {
	const {result: inspection, error} = useInspection(target.save);
	const title = `reshard ${target.label}`;
	useHeldInput(!inspection && error === undefined);

	return inspection
		? <ReshardSteps title={title} target={target} inspection={inspection}/>
		: (
			<TextPage title={title}>
				{error === undefined && <Text dimColor>Reading the metadata…</Text>}
				{error !== undefined && <Note variant='error'>{error}</Note>}
			</TextPage>
		);
}

function ReshardSteps({title, target, inspection}: {title: string; target: ActionTarget; inspection: Inspection}): ReactNode {
	const {watch} = useServices();
	const {save, label} = target;
	const dcpStep = useDcpStep(target);
	const size = useWorldSizeFields(inspection);
	const dropsOptimizer = useChoiceField('Optimizer', [
		{label: 'keep', value: false, hint: 'Its state is cut again exactly, like the weights.'},
		{label: 'drop', value: true},
	]);
	const suffix = size.request.worldSize === undefined ? 'universal' : `ws${size.request.worldSize}`;
	const output = useOutputFields(`${outputName(save)}-${suffix}`, [target]);

	const request = {...output.request, ...size.request, source: save.path, dropOptimizer: dropsOptimizer.value};
	const argv = reshardArguments(request, watch.options);
	const job: FormJob = {kind: 'reshard', subject: label, argv, reads: [save.path], destination: request.destination};
	const preview = usePreview(firstProblem([...size.fields, output.destination]) === undefined ? job : undefined);

	const steps: FormStep[] = [
		{
			name: 'World size',
			fields: size.fields,
			content: (
				<>
					<Paragraph>{size.advice}</Paragraph>
					<RefusalNote preview={preview}/>
					<RankShares preview={preview}/>
				</>
			),
		},
		{
			name: 'Optimizer',
			fields: inspection.has_optimizer ? [dropsOptimizer] : [],
			content: (
				<>
					{!inspection.has_optimizer && <Text>It holds no optimizer state.</Text>}
					{dropsOptimizer.value && <Note variant='warning'>{dropWarning}</Note>}
					<RefusalNote preview={preview}/>
				</>
			),
		},
		{
			name: 'Destination',
			fields: [output.destination, ...output.lastFields],
			content: <PlanSummary preview={preview}/>,
		},
		{
			name: 'Review',
			fields: [],
			content: (
				<>
					<SmallTable titles={['component', 'result']} rows={Object.entries(preview.plan?.components ?? {})}/>
					<PlanSummary preview={preview}/>
					<Notes variant='info' messages={preview.plan?.notes}/>
					<CommandLine preview={preview}/>
					<PlannedFiles preview={preview}/>
				</>
			),
		},
	];

	const allSteps = inspection.format === 'dcp' ? [dcpStep, ...steps] : steps;
	return <Form title={title} steps={allSteps} jobs={[job]} preview={preview}/>;
}

type WorldSizeFields = {
	fields: FormField[];
	advice: string;
	/** A universal DeepSpeed checkpoint has no world size. */
	request: {worldSize: number | undefined; toSharded: boolean};
};

/** The format and the world size to reshard to, as far as the checkpoint leaves a choice. */
function useWorldSizeFields(inspection: Inspection): WorldSizeFields {
	const {format, reshards_to: ownFormat, valid_world_sizes: validSizes, world_size: savedSize} = inspection;
	const suggested = savedSize !== null && savedSize > 1 ? Math.ceil(savedSize / 2) : 2;

	const typedSize = useTextField('World size', {kind: 'number', suggestion: `${suggested}`, check: checkWorldSize});
	const sizes = validSizes?.length ? validSizes : [suggested];
	const chosenSize = useChoiceField(
		'World size',
		sizes.map(value => ({label: String(value), value})),
		Math.max(0, sizes.findLastIndex(value => value <= suggested)),
	);
	const size = validSizes?.length ? chosenSize : typedSize;

	const formatChoice = useChoiceField('Format', [
		{label: ownFormat ?? '', value: false, hint: 'Its own trainer resumes from it.'},
		{label: 'sharded', value: true, hint: 'Row shards with a SHA-256 for each file, for the FSDP2 example.'},
	]);
	const offersFormat = ownFormat !== null && ownFormat !== 'sharded' && format !== 'energon';
	const toSharded = offersFormat ? formatChoice.value : ownFormat === null;
	const isUniversal = format === 'deepspeed' && !toSharded;

	return {
		// For DeepSpeed the format comes first, since it decides whether a size is asked for.
		fields: format === 'deepspeed'
			? fieldsOf(offersFormat && formatChoice, !isUniversal && size)
			: fieldsOf(size, offersFormat && formatChoice),
		advice: adviceOn(inspection, isUniversal),
		request: {worldSize: isUniversal ? undefined : Number(size.value) || 0, toSharded},
	};
}

function adviceOn(inspection: Inspection, isUniversal: boolean): string {
	const {reshards_to: ownFormat, valid_world_sizes: validSizes, world_size: savedSize} = inspection;
	const sizes = validSizes
		? `Its dataloader workers divide among ${validSizes.join(', ')} ranks.`
		: 'Any size is valid.';
	const sentences = [
		savedSize !== null && `Saved by ${plural(savedSize, 'rank')}.`,
		isUniversal ? 'A universal checkpoint loads at any world size.' : sizes,
		ownFormat === null && 'This writes the sharded format.',
	];
	return sentences.filter(Boolean).join(' ');
}

function checkWorldSize(text: string): string | undefined {
	const isValid = /^[1-9]\d*$/.test(text) && Number(text) <= limits.worldSize;
	return isValid ? undefined : `The world size is a whole number from 1 to ${grouped(limits.worldSize)}.`;
}

const truth = 'Nothing is needed to resume on another number of GPUs: torch re-cuts a DCP save as it loads it.';

/** The wizard's first step for a DCP save, which needs no resharding. It offers the conversions that do help. */
function useDcpStep(target: ActionTarget): FormStep {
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
