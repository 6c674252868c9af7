import {Box, Text} from 'ink';
import {type ReactNode, useMemo} from 'react';
import {diffCommand} from '../../api/diff.js';
import {largest} from '../../core/box.js';
import {grouped, plural} from '../../core/text.js';
import type {Difference} from '../../models/examine/diff.js';
import {formatNumber} from '../../runs/wording.js';
import {jobArguments} from '../../watch/jobs/arguments.js';
import {resultOf} from '../../watch/jobs/child.js';
import type {Job} from '../../watch/jobs/job.js';
import {JobProgress} from '../components/job-status.js';
import {ListView} from '../components/list.js';
import {Page} from '../components/page.js';
import {SearchBox, useMatches, useSearch} from '../components/search.js';
import {useServices} from '../context.js';
import {useLayout} from '../hooks/layout.js';
import {useList} from '../hooks/list.js';
import {useOwnJob} from '../hooks/loading.js';
import type {Searchable} from '../input/query.js';
import type {Column} from '../layout/columns.js';
import {shortenRunNames, shortenTensorNames} from '../layout/names.js';
import {filledCells} from '../layout/plot.js';
import type {ActionTarget} from '../targets.js';
import {type TextStyle, styles} from '../theme.js';

/** A tensor that was compared, or one that could not be, with the reason. */
type Entry = Partial<Difference['tensors'][number]> & {name: string; mismatch?: string};

const barWidth = 16;

/** Compares two checkpoints. Leaving the screen cancels the job. */
export function DiffScreen({pair}: {pair: ActionTarget[]}): ReactNode {
	const {watch} = useServices();
	const subject = pair.map(({label}) => label).join(' → ');
	const reads = pair.map(({save}) => save.path);
	const argv = jobArguments(diffCommand, {a: reads[0], b: reads[1]}, watch.options);
	const job = useOwnJob({kind: 'diff', subject, argv, reads});
	return <DiffResult subject={subject} job={job}/>;
}

/** Which tensors moved between two checkpoints, and how far. Until the job has a result, its progress. */
export function DiffResult({subject, job}: {subject: string; job: Job | undefined}): ReactNode {
	const {contentWidth} = useLayout();
	const comparison = job && resultOf(job, diffCommand);
	const entries = useMemo(() => comparison ? entriesOf(comparison) : [], [comparison]);
	const columns = useMemo(() => columnsFor(entries), [entries]);
	const search = useSearch({help: 'search the tensors', hint: 'search'});
	const list = useList({items: useMatches(entries, search.query, describe), keyOf: nameOf, filter: search.query});
	const keymap = [...search.keymap, ...list.keymap, search.startKey];
	const room = contentWidth - `diff  →   ${list.position}`.length;
	const pair = subject.split(' → ');
	const names = pair.join('').length <= room ? pair : shortenRunNames(pair, Math.floor(room / 2));
	const title = `diff ${names.join(' → ')}`;

	return (
		<Page title={title} corner={list.position} keymap={keymap} editor={search.editor} mouse={list}>
			{!comparison && <JobProgress job={job}/>}
			{comparison && (
				<>
					<Box height={1} flexShrink={0}>
						{search.isActive && <SearchBox search={search} width={contentWidth}/>}
						{!search.isActive && <Summary {...comparison}/>}
					</Box>
					<ListView list={list} columns={columns} width={contentWidth} placeholder='No tensor matches.'/>
				</>
			)}
		</Page>
	);
}

function Summary({equal, compared, tensors, only_in_a, only_in_b, mismatched}: Difference): ReactNode {
	if (equal) {
		return <Text {...styles.good}>✔ all {plural(compared, 'tensor')} are equal</Text>;
	}

	const changed = tensors.filter(change => !change.equal).length;
	const unmatched = only_in_a.length + only_in_b.length + mismatched.length;
	return (
		<Text bold wrap='truncate'>
			{grouped(changed)} of {plural(compared, 'tensor')} differ
			{unmatched > 0 && <Text {...styles.caution}>, and {grouped(unmatched)} cannot be compared</Text>}
		</Text>
	);
}

const nameOf = ({name}: Entry): string => name;
const describe = ({name, relative_l2: l2, max_abs}: Entry): Searchable =>
	({text: name, numbers: {l2, largest: max_abs}});

function entriesOf({only_in_a, only_in_b, mismatched, tensors}: Difference): Entry[] {
	return [
		...only_in_a.map(name => ({name, mismatch: 'only in the first'})),
		...only_in_b.map(name => ({name, mismatch: 'only in the second'})),
		...mismatched.map(({name, a, b}) => ({name, mismatch: `${a}, then ${b}`})),
		...tensors,
	];
}

function styleOf({mismatch, equal}: Entry): TextStyle {
	if (mismatch !== undefined) {
		return styles.caution;
	}

	return equal ? styles.dim : styles.plain;
}

function formatDistance(distance: number | null | undefined): string {
	return distance === null ? 'n/a' : formatNumber(distance, 3);
}

function columnsFor(entries: Entry[]): Array<Column<Entry>> {
	const most = largest(entries.map(entry => entry.relative_l2 ?? 0));
	const barOf = ({relative_l2 = 0}: Entry): string => '■'.repeat(filledCells((relative_l2 ?? most) / most, barWidth));
	return [
		{title: 'TENSOR', text: nameOf, style: styleOf, minWidth: 36, shorten: shortenTensorNames},
		{
			title: 'REL. L2',
			text: entry => entry.mismatch ?? (entry.equal ? 'equal' : formatDistance(entry.relative_l2)),
			style: styleOf,
			align: 'right',
		},
		{
			title: 'LARGEST',
			text: entry => entry.equal ? '' : formatDistance(entry.max_abs),
			align: 'right',
			width: 8,
			dropOrder: 1,
		},
		{title: '', text: barOf, style: () => styles.accent, width: barWidth, dropOrder: 2},
	];
}
