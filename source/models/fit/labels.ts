// The number of a classifier's labels, by its head and by the config.
import type {Header} from '../../core/expression.js';
import {plural} from '../../core/text.js';
import {labelCount, withLabels} from '../config.js';
import type {Model} from '../model.js';
import type {Family} from '../transformers/family.js';
import {type Fit, withRepair} from './misfit.js';

const lastLayer = /^(?:score|classifier|(?:classifier|classification_head)\.out_proj)\.weight$/;

type LabelContext = {stateDict: Header[]; isConfigBorrowed?: boolean};

/** Gives the config a label for each row of the head. Labels that were saved with the weights are left to be judged. */
export function fitLabels<Kind extends Model>(fit: Fit<Kind>, family: Family, context: LabelContext): Fit<Kind> {
	const config = fit.model.config!;
	const head = context.stateDict.find(({name, shape}) => lastLayer.test(name) && shape.length === 2);
	const rows = family.className.endsWith('Classification') ? head?.shape[0] ?? 0 : 0;
	const areLabelsSaved = !context.isConfigBorrowed && ('id2label' in config.values || 'num_labels' in config.values);
	if (rows === 0 || rows === labelCount(config) || areLabelsSaved) {
		return fit;
	}

	const repair = `Set id2label to the ${plural(rows, 'label')} of ${head!.name}, from ${labelCount(config)}.`;
	return withRepair(fit, {config: withLabels(config, rows)}, repair);
}
