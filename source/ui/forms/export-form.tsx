import type {ReactNode} from 'react';
import {plural} from '../../core/text.js';
import type {WriterName} from '../../models/writers/index.js';
import {outputName} from '../../runs/save.js';
import {join} from '../../storage/location.js';
import {exportArguments} from '../../watch/jobs/command-line.js';
import {parseSize} from '../../watch/jobs/option-values.js';
import {Paragraph} from '../components/text.js';
import {useServices} from '../context.js';
import {type ActionTarget, spansRuns} from '../targets.js';
import {fieldsOf, firstProblem, useChoiceField, useTextField} from './fields.js';
import {Form} from './form.js';
import {floatDtypes, useModelFields} from './model-fields.js';
import {useOutputFields} from './output-fields.js';
import {CommandLine, MappingChanges, PlanSummary, PlannedFiles} from './plan.js';
import {type FormJob, usePreview} from './preview.js';

/** With several checkpoints, the destination is the directory in which each gets one of its own. */
export function ExportForm({targets, format}: {targets: ActionTarget[]; format?: WriterName}): ReactNode {
	const {watch} = useServices();
	const first = targets[0]!;
	const isSingle = targets.length === 1;

	const model = useModelFields(first.save, format);
	const output = useOutputFields(isSingle ? outputName(first.save) + model.suffix : '', targets);
	const dtype = useChoiceField<string | undefined>('Dtype', [{label: 'as saved', value: undefined}, ...floatDtypes]);
	const shardSize = useTextField('Shard size', {
		placeholder: '50GB',
		hint: 'The most that one file may hold.',
		check: text => text === '' || parseSize(text) ? undefined : 'Write the shard size as 5GB or 500MiB.',
	});
	const hasShards = model.request?.to === undefined;

	const jobs = targets.map(({save, run, label}): FormJob => {
		const ownFolder = isSingle ? [] : [spansRuns(targets) ? run.name : '', outputName(save) + model.suffix];
		const request = {
			...output.request,
			...model.request,
			source: save.path,
			destination: join(output.request.destination, ...ownFolder),
			dtype: dtype.value,
			maxShardSize: hasShards && shardSize.value !== '' ? shardSize.value : undefined,
		};
		const argv = exportArguments(request, watch.options);
		return {kind: 'export', subject: label, argv, reads: [save.path], destination: request.destination};
	});
	const isValid = firstProblem(fieldsOf(output.destination, hasShards && shardSize)) === undefined;
	const preview = usePreview(isValid && model.request ? jobs[0] : undefined);
	const modelFields = model.fieldsGiven(preview);
	const fields = fieldsOf(output.destination, dtype, ...modelFields, hasShards && shardSize, ...output.lastFields);

	const content = (
		<>
			{!isSingle && <Paragraph>{`Each gets a directory of its own. The first, ${first.label}:`}</Paragraph>}
			<PlanSummary preview={preview}/>
			<CommandLine preview={preview}/>
			<MappingChanges preview={preview}/>
			<PlannedFiles preview={preview}/>
		</>
	);
	const title = `export ${isSingle ? first.label : plural(targets.length, 'checkpoint')}`;
	return <Form title={title} steps={[{fields, content}]} jobs={jobs} preview={preview}/>;
}
