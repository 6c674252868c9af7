import {type ReactNode, useMemo} from 'react';
import type {Inspection} from '../../../api/inspect.js';
import {compareNaturally, formatSize} from '../../../core/text.js';
import {ListView} from '../../components/list.js';
import {Page, type PageFrame} from '../../components/page.js';
import {useLayout} from '../../hooks/layout.js';
import {useList} from '../../hooks/list.js';
import {type Column, keepEnds} from '../../layout/columns.js';
import type {ActionTarget} from '../../targets.js';
import {styles} from '../../theme.js';

type File = Inspection['files'][number];

type Props = {frame: PageFrame; target: ActionTarget; inspection: Inspection};

const keyOf = ({name}: File): string => name;
const compareFiles = (a: File, b: File): number =>
	(a.rank ?? Infinity) - (b.rank ?? Infinity) || compareNaturally(a.name, b.name);

/** A checkpoint's files by rank. Those that verification found fault with are marked. */
export function FilesTab({frame, target, inspection}: Props): ReactNode {
	const {contentWidth} = useLayout();
	const files = useMemo(() => inspection.files.toSorted(compareFiles), [inspection]);
	const list = useList({items: files, keyOf, name: 'files'});

	const faulty = target.save.verdict?.problems.flatMap(({file}) => file ?? []) ?? [];
	const isFaulty = ({name}: File): boolean => faulty.some(file => `/${file}`.endsWith(`/${name}`));
	const rankColumn: Column<File> = {title: 'RANK', text: ({rank}) => String(rank ?? ''), width: 4, align: 'right'};
	const columns: Array<Column<File>> = [
		{
			title: 'FILE',
			text: file => isFaulty(file) ? `${file.name} ✖` : file.name,
			style: file => isFaulty(file) ? styles.bad : styles.plain,
			minWidth: 16,
			shorten: keepEnds,
		},
		{title: 'SIZE', text: ({bytes}) => formatSize(bytes), width: 8, align: 'right'},
	];
	if (files.some(({rank}) => rank !== null)) {
		columns.unshift(rankColumn);
	}

	return (
		<Page {...frame} corner={list.position} keymap={list.keymap} mouse={list}>
			<ListView list={list} columns={columns} width={contentWidth} placeholder='It has no files.'/>
		</Page>
	);
}
