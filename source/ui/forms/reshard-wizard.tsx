import {Text} from 'ink';
import type {ReactNode} from 'react';
import {resolvePath} from '../../api/define/types.js';
import type {Inspection} from '../../api/inspect.js';
import {reshardCommand} from '../../api/reshard.js';
import {UsageError} from '../../core/errors.js';
import {limits} from '../../core/limits.js';
import {grouped, plural} from '../../core/text.js';
import {outputName} from '../../runs/save.js';
import {trainersOf} from '../../saves/table.js';
import {jobArguments} from '../../watch/jobs/arguments.js';
import {TextPage} from '../components/page.js';
import {SmallTable} from '../components/small-table.js';
import {Note, Notes, Paragraph} from '../components/text.js';
import {useScreen, useServices} from '../context.js';
import type {ActionTarget} from '../targets.js';
import {type FieldSettings, useCommandForm} from './command-form.js';
import {ExportForm} from './export-form.js';
import {type FormField, useChoiceField} from './fields.js';
import {Form, type FormStep} from './form.js';
import {PlanDetails, PlanSummary, RankShares, RefusalNote} from './plan.js';
import {placeIf, useAwaitedInspection, useOutputSettings} from './settings.js';

const dropWarning = 'The optimizer\'s moments will start fresh. '
	+ 'The result is not lossless: the run will not go on as it would have.';

/** Reads the checkpoint's metadata first, since the steps depend on its format. */
export function ReshardWizard({target}: {target: ActionTarget}): ReactNode {
	const {result: inspection, error} = useAwaitedInspection(target.save);
	const title = `reshard ${target.label}`;
	if (inspection) {
		return <ReshardSteps title={title} target={target} inspection={inspection}/>;
	}

	return (
		<TextPage title={title}>
			{error === undefined ? <Text dimColor>Reading the metadata…</Text> : <Note variant='error'>{error}</Note>}
		</TextPage>
	);
}

type Props = {title: string; target: ActionTarget; inspection: Inspection};

function ReshardSteps({title, target, inspection}: Props): ReactNode {
	const {watch} = useServices();
	const {save, label} = target;
	const {format, reshards_to: ownFormat, has_optimizer: hasOptimizer} = inspection;
	const dcpStep = useDcpStep(target);
	const outputSettings = useOutputSettings([target]);
	// A universal DeepSpeed checkpoint has no world size.
	const isUniversal = (to: string | undefined): boolean => format === 'deepspeed' && to !== 'sharded';

	const {fields, values, jobs, preview} = useCommandForm(reshardCommand, {
		fixed: {src: save.path, ...ownFormat === null && {to: 'sharded'}},
		settings(edited) {
			const size = worldSizeSettings(inspection);
			const suffix = isUniversal(edited.to) ? 'universal' : `ws${edited.worldSize ?? size.suggestion}`;
			const {destination, others} = outputSettings(`${outputName(save)}-${suffix}`, edited.dst);
			return {
				dst: destination,
				worldSize: {...size, ...placeIf(!isUniversal(edited.to))},
				to: {...placeIf(ownFormat !== 'sharded' && format !== 'energon'), unset: ownFormat ?? undefined},
				dropOptimizer: placeIf(hasOptimizer),
				replicas: {place: 'more'},
				...others,
			};
		},
		jobs(given) {
			const dst = resolvePath(given.dst!);
			const argv = jobArguments(reshardCommand, {...given, dst}, watch.options);
			return [{kind: 'reshard', subject: label, argv, reads: [save.path], destination: dst}];
		},
	});

	const pick = (...names: string[]): FormField[] => names.flatMap(name => fields.filter(each => each.name === name));
	// For DeepSpeed the format comes first, since it decides whether a size is asked for.
	const sizeFields = format === 'deepspeed' ? pick('to', 'worldSize') : pick('worldSize', 'to');
	const optimizerFields = pick('dropOptimizer');
	const steps: FormStep[] = [
		{
			name: 'World size',
			fields: sizeFields,
			content: (
				<>
					<Paragraph>{adviceOn(inspection, isUniversal(values.to))}</Paragraph>
					<RefusalNote preview={preview}/>
					<RankShares preview={preview}/>
				</>
			),
		},
		{
			name: 'Optimizer',
			fields: optimizerFields,
			content: (
				<>
					{!hasOptimizer && <Text>It holds no optimizer state.</Text>}
					{values.dropOptimizer === true && <Note variant='warning'>{dropWarning}</Note>}
					<RefusalNote preview={preview}/>
				</>
			),
		},
		{
			name: 'Destination',
			fields: fields.filter(field => !sizeFields.includes(field) && !optimizerFields.includes(field)),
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
					<PlanDetails preview={preview}/>
				</>
			),
		},
	];

	return <Form title={title} steps={format === 'dcp' ? [dcpStep, ...steps] : steps} jobs={jobs} preview={preview}/>;
}

/** Suggests half the saved size. Where only some sizes are valid, they are the choices. */
function worldSizeSettings({valid_world_sizes: valid = [], world_size: saved}: Inspection): FieldSettings {
	const half = saved !== null && saved > 1 ? Math.ceil(saved / 2) : 2;
	if (valid.length === 0) {
		return {suggestion: String(half), check: checkWorldSize};
	}

	const choices = new Map(valid.map(size => [String(size), undefined]));
	return {suggestion: String(valid.findLast(size => size <= half) ?? valid[0]), choices};
}

function checkWorldSize(text: string): void {
	if (!/^[1-9]\d*$/.test(text) || Number(text) > limits.worldSize) {
		throw new UsageError(`It must be a whole number from 1 to ${grouped(limits.worldSize)}.`);
	}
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

const dcpAdvice = 'Nothing is needed to resume on another number of GPUs: torch re-cuts a DCP save as it loads it.';

/** The wizard's first step for a DCP save, which needs no resharding. It offers the conversions that do help. */
function useDcpStep(target: ActionTarget): FormStep {
	const {store} = useServices();
	const {close} = useScreen();
	const {name, path, fileSummary} = target.save;
	const [trainer] = trainersOf(name, fileSummary?.names ?? []);
	const [field, conversion] = useChoiceField('Convert to', {
		nothing: 'Leaves the wizard.',
		hf: 'A Hugging Face model, for transformers and for serving.',
		torch: 'One state dict, as torch.save writes it.',
		sharded: 'One file for each rank, with a SHA-256, for the FSDP2 example.',
	});

	function leave(): void {
		close();
		if (conversion === 'hf' || conversion === 'torch') {
			store.open(<ExportForm targets={[target]} format={conversion}/>);
		}
	}

	return {
		name: 'Resuming',
		lead: <Note variant='success'>{dcpAdvice}</Note>,
		fields: [field],
		content: <Paragraph>{`To resume: ${trainer!.resume(path)}`}</Paragraph>,
		onEnter: conversion === 'sharded' ? undefined : leave,
	};
}
