import type {ReactNode} from 'react';
import {largest} from '../../core/box.js';
import {formatSize, plural} from '../../core/text.js';
import {type Bar, BarList} from '../components/bar-list.js';
import {Note} from '../components/note.js';
import {Planning} from './plan.js';
import type {Preview} from './use-preview.js';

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
