import type {ReactNode} from 'react';
import type {Inspection} from '../../../api/inspect.js';
import {formatSize, grouped, listSome, plural} from '../../../core/text.js';
import type {Row} from '../../../runs/rows.js';
import {type Save, isResumable, stepOf} from '../../../runs/save.js';
import {holdsNothingYet, isDamaged, problemsOf} from '../../../runs/status.js';
import {describeRow, formatAgo, formatNumber, glyphs} from '../../../runs/wording.js';
import {type PageFrame, TextPage} from '../../components/page.js';
import {SmallTable} from '../../components/small-table.js';
import {Note, Notes, Paragraph} from '../../components/text.js';
import {useNow} from '../../hooks/snapshot.js';
import type {ActionTarget} from '../../targets.js';
import {statusStyles, styles} from '../../theme.js';

type Props = {frame: PageFrame; target: ActionTarget; inspection: Inspection | undefined};

export function OverviewTab({frame, target, inspection}: Props): ReactNode {
	const now = useNow();
	const {path, verdict} = target.save;
	const unchecked = verdict?.unchecked ?? [];

	return (
		<TextPage {...frame}>
			<StatusReport row={target} worldSize={target.run.worldSize}/>
			<Notes variant='warning' messages={[...verdict?.warnings ?? [], ...inspection?.warnings ?? []]}/>
			{unchecked.length > 0 && <Note variant='info'>{describeUnchecked(unchecked)}</Note>}
			<SmallTable titles={['property', 'value']} rows={propertiesOf(target, inspection, now)}/>
			<Paragraph style={styles.dim}>{path}</Paragraph>
		</TextPage>
	);
}

const describeUnchecked = (names: string[]): string =>
	`Not checked, since no trainer is known to read them: ${listSome(names, 12)}.`;

/** A checkpoint's status, and the whole text of each problem. */
export function StatusReport({row, worldSize}: {row: Row; worldSize: number | undefined}): ReactNode {
	const {save, status} = row;
	// What a save still lacks is no fault while it is being written.
	const problemStyle = status === 'writing' ? styles.dim : styles.plain;
	const isEmpty = status === 'stalled' && holdsNothingYet(save);
	const problems = isEmpty ? ['It holds no weights in a format that ckptop knows.'] : problemsOf(save);
	return (
		<>
			<Paragraph bullet={glyphs[status]} style={{...statusStyles[status], bold: true}}>
				{describeRow(row, worldSize)}
			</Paragraph>
			{problems.map((problem, index) => (
				<Paragraph key={index} bullet=' ' style={problemStyle}>{problem}</Paragraph>
			))}
		</>
	);
}

/** The names and values of a checkpoint's properties, as far as they are known. */
export function propertiesOf(row: Row, inspection: Inspection | undefined, now: number): Array<[string, string]> {
	const {fileSummary: files, metadata, verdict} = row.save;
	const metrics = Object.entries(row.metrics ?? {}).map(([name, value]) => [name, formatNumber(value)] as const);
	const size = files && `${formatSize(files.bytes)} in ${plural(files.fileCount, 'file')}`;
	const properties: Record<string, unknown> = {
		format: [metadata?.format, inspection?.export_family].filter(Boolean).join(', '),
		step: stepOf(row.save),
		ranks: metadata?.worldSize,
		resumable: isDamaged(row.status) ? `no, it is ${row.status}` : describeResumability(row.save),
		saved: files && `${formatAgo(now - files.modifiedAt)}, ${size}`,
		...inspection && inspectedProperties(inspection),
		norm: formatNumber(verdict?.norm, 7),
		...Object.fromEntries(metrics),
		...metadata?.details,
	};
	const known = Object.entries(properties).filter(([, value]) => ['number', 'string'].includes(typeof value));
	return known.map(([name, value]): [string, string] => [name, String(value)]).filter(([, value]) => value !== '');
}

function describeResumability(save: Save): string | undefined {
	const answer = isResumable(save);
	if (answer !== false) {
		return answer && 'yes';
	}

	const lacks = save.metadata?.lacks ?? [];
	return lacks.length > 0 ? `no, it lacks ${listSome(lacks)}` : 'no, weights only';
}

function inspectedProperties(inspection: Inspection): Record<string, unknown> {
	const {tensors, weight_bytes: bytes, dtypes, has_optimizer: hasOptimizer, adapter} = inspection;
	const sizes = Object.entries(inspection.parallel_sizes ?? {}).filter(([, size]) => size !== null);
	return {
		trainer: inspection.trainer,
		parallelism: sizes.map(([kind, size]) => `${kind} ${size}`).join(', '),
		weights: tensors ? `${plural(tensors, 'tensor')}, ${formatSize(bytes ?? 0)}` : undefined,
		dtypes: Object.entries(dtypes).map(([dtype, count]) => `${grouped(count)} ${dtype}`).join(', '),
		quantisation: inspection.quantisation,
		optimizer: hasOptimizer ? 'yes' : 'none',
		...adapter && adapterProperties(adapter),
	};
}

function adapterProperties({rank, alpha, variants, targets, base}: NonNullable<Inspection['adapter']>) {
	const facts = [`LoRA rank ${rank ?? 'unknown'}`, `alpha ${alpha ?? 'unknown'}`, ...variants];
	return {adapter: facts.join(', '), targets: targets.join(', '), base};
}
