// The average form, while its method is one of those that merge.
import type {ReactNode} from 'react';
import {resolvePath} from '../../api/define/types.js';
import type {Inspection} from '../../api/inspect.js';
import {mergeCommand} from '../../api/merge.js';
import {UsageError} from '../../core/errors.js';
import {plural} from '../../core/text.js';
import {type MethodName, mergeMethods, takes} from '../../models/conversions/merge/methods.js';
import {jobArguments} from '../../watch/jobs/arguments.js';
import {Paragraph} from '../components/text.js';
import {useServices} from '../context.js';
import type {ActionTarget} from '../targets.js';
import {type FieldSettings, useCommandForm} from './command-form.js';
import {Form} from './form.js';
import {PlanDetails, PlanSummary} from './plan.js';
import {modelSettings, modelSuffix, placeIf, useOutputSettings} from './settings.js';

export type InputsProps = {
	targets: ActionTarget[];
	/** What the targets are called together, such as `100-400`. */
	span: string;
	/** The last target's, once `isRead`. */
	inspection: Inspection | undefined;
	isRead: boolean;
	methodField: FieldSettings;
};

function assertBaseGiven(text: string): void {
	if (text === '') {
		throw new UsageError('Name the model that these were trained from.');
	}
}

export function MergeForm(props: InputsProps & {method: MethodName}): ReactNode {
	const {targets, span, inspection, isRead, methodField, method} = props;
	const {watch} = useServices();
	const outputSettings = useOutputSettings(targets);
	const reads = targets.map(({save}) => save.path);
	const {needsBase, thinning, defaults} = mergeMethods[method];
	// Weights that are not normalised are added up, so they start as those of a mean.
	const weight = defaults.normalize === 1 ? 1 : Number((1 / targets.length).toPrecision(3));

	const {fields, jobs, preview} = useCommandForm(mergeCommand, {
		fixed: {checkpoints: reads},
		settings(edited) {
			const {destination, others} = outputSettings(`${method}-${span}${modelSuffix(edited)}`, edited.output);
			const {mergeLora, base, adapterOnly, raw, ...ofModel} = modelSettings(inspection, edited);
			return {
				method: methodField,
				base: needsBase
					? {suggestion: inspection?.adapter?.base ?? undefined, check: assertBaseGiven}
					: placeIf(Boolean(inspection?.adapter)),
				weights: {...placeIf(takes(method, 'weight')), suggestion: targets.map(() => weight).join(',')},
				density: {...placeIf(takes(method, 'density')), unset: `${defaults.density}`},
				t: {...placeIf(takes(method, 't')), suggestion: '0.5'},
				seed: {place: thinning === 'random' ? 'more' : 'none', unset: '0'},
				output: destination,
				dtype: {unset: 'as the inputs'},
				...ofModel,
				...others,
			};
		},
		jobs(given) {
			const destination = resolvePath(given.output!);
			const argv = jobArguments(mergeCommand, {...given, output: destination}, watch.options);
			return isRead ? [{kind: 'merge', subject: `${span} (${reads.length})`, argv, reads, destination}] : [];
		},
	});

	const content = (
		<>
			<PlanSummary preview={preview}/>
			<Paragraph>{`In order: ${targets.map(({label}) => label).join(', ')}`}</Paragraph>
			<PlanDetails preview={preview}/>
		</>
	);
	const title = `merge ${plural(targets.length, 'checkpoint')}`;
	return <Form title={title} steps={[{fields, content}]} jobs={jobs} preview={preview}/>;
}
