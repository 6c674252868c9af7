// The parts in which a form shows its job's plan.
import {Text} from 'ink';
import type {ReactNode} from 'react';
import {largest} from '../../core/box.js';
import {formatSize, grouped, listSome, plural} from '../../core/text.js';
import {type Bar, BarList} from '../components/bars.js';
import {CommandLine, type WriterResult} from '../components/job-status.js';
import {SmallTable} from '../components/small-table.js';
import {Note, Notes, Paragraph} from '../components/text.js';
import {useLayout} from '../hooks/layout.js';
import {styles} from '../theme.js';
import type {Preview} from './preview.js';

type Props = {preview: Preview};

const mostFiles = 6;

function Planning(): ReactNode {
	return <Text dimColor>◌ planning…</Text>;
}

export function RefusalNote({preview: {refusal, allowsStart}}: Props): ReactNode {
	return refusal !== undefined && (
		<>
			<Note variant='error'>{refusal}</Note>
			{allowsStart && <Paragraph bullet=' '>Enter queues it, to start when there is room.</Paragraph>}
		</>
	);
}

/** What would be written and what that costs, or else the refusal. */
export function PlanSummary({preview}: Props): ReactNode {
	const {contentWidth} = useLayout();
	const {plan, isLoading} = preview;
	if (!plan) {
		return preview.refusal === undefined ? <Planning/> : <RefusalNote preview={preview}/>;
	}

	const tensors = plan.tensors > 0 ? `, ${plural(plan.tensors, 'tensor')}` : '';
	const size = `${formatSize(plan.bytes)} in ${plural(plan.files.length, 'file')}${tensors}`;
	return (
		<>
			{isLoading ? <Planning/> : <Note variant='success'>{size}</Note>}
			<Paragraph bullet=' ' style={isLoading ? styles.dim : styles.plain}>
				{costsOf(plan).join(contentWidth < 60 ? '\n' : ' · ')}
			</Paragraph>
			{plan.mapping && <Paragraph bullet=' '>{plan.mapping.summary}</Paragraph>}
			<Notes variant='warning' messages={plan.warnings}/>
		</>
	);
}

function costsOf({memory_needed: needed, memory_available: available, disk_free: free, bytes}: WriterResult): string[] {
	const memory = `needs ${formatSize(needed)} of ${formatSize(available)} RAM`;
	return free === null ? [memory] : [memory, `leaves ${formatSize(Math.max(0, free - bytes))} of disk`];
}

/** Exactly what runs, and what that maps and writes. */
export function PlanDetails({preview}: Props): ReactNode {
	return (
		<>
			{preview.words && <CommandLine argv={preview.words}/>}
			<MappingChanges preview={preview}/>
			<PlannedFiles preview={preview}/>
		</>
	);
}

/** Which tensors are renamed, split, joined or dropped on the way to the names of transformers. */
function MappingChanges({preview: {plan}}: Props): ReactNode {
	const {changes = [], dropped = []} = plan?.mapping ?? {};
	const droppedNames = dropped.map(({name, reason}) => `${name} (${reason})`);
	return (
		<>
			{changes.map(({kind, count, from, to}, index) => (
				<Note key={index} variant='info'>
					{`${grouped(count)} ${kind}: ${from.join(', ')} → ${to.join(', ')}`}
				</Note>
			))}
			{dropped.length > 0 && <Note variant='info'>{`dropped: ${listSome(droppedNames)}`}</Note>}
		</>
	);
}

function PlannedFiles({preview: {plan}}: Props): ReactNode {
	const files = plan?.files ?? [];
	const shown = files.length > mostFiles ? files.slice(0, mostFiles - 1) : [...files];
	const rest = files.slice(shown.length);
	if (rest.length > 0) {
		shown.push({name: plural(rest.length, 'more file'), bytes: rest.reduce((sum, {bytes}) => sum + bytes, 0)});
	}

	const rows = shown.map(({name, bytes}) => [name, formatSize(bytes).padStart(8)]);
	return <SmallTable titles={['file', 'size']} rows={rows}/>;
}

// Beyond this many ranks, neighbours with the same share take one line, so that 512 ranks take two or three.
const mostSingleRanks = 8;

/** How much each rank would hold. */
export function RankShares({preview: {plan, isLoading}}: {preview: Preview}): ReactNode {
	if (isLoading) {
		return <Planning/>;
	}

	const shares = plan?.shares ?? [];
	const most = largest(shares);
	const startsLine = (rank: number): boolean => shares.length <= mostSingleRanks || shares[rank] !== shares[rank - 1];
	const starts = [...shares.keys()].filter(rank => startsLine(rank));
	const bars = starts.map((first, index): Bar => {
		const last = (starts[index + 1] ?? shares.length) - 1;
		const bytes = shares[first]!;
		return {
			label: first === last ? `rank ${first}` : `ranks ${first}-${last}`,
			fraction: bytes / most,
			value: bytes === 0 ? 'empty' : formatSize(bytes),
		};
	});
	const emptyCount = shares.filter(bytes => bytes === 0).length;

	return (
		<>
			{emptyCount > 0 && <Note variant='warning'>{`${plural(emptyCount, 'rank')} would hold nothing.`}</Note>}
			<BarList bars={bars}/>
		</>
	);
}
