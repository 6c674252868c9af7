import {Text} from 'ink';
import type {ReactNode} from 'react';
import {Page} from '../../components/page.js';
import {useSearch} from '../../components/search.js';
import {Tabs, tabKeys} from '../../components/tabs.js';
import {Paragraph} from '../../components/text.js';
import {useCycle} from '../../context.js';
import {useInspection} from '../../hooks/loading.js';
import {useRun, useRunLabels} from '../../hooks/snapshot.js';
import type {Binding} from '../../input/keymap.js';
import {type ActionTarget, targetOf} from '../../targets.js';
import {styles} from '../../theme.js';
import {FilesTab} from './files.js';
import {OverviewTab} from './overview.js';
import {TensorsTab} from './tensors.js';

const tabs = ['Overview', 'Files', 'Tensors'] as const;

/** Everything that is known of one checkpoint. It follows the checkpoint as it is written and verified. */
export function DetailsScreen({openedWith}: {openedWith: ActionTarget}): ReactNode {
	const run = useRun(openedWith.run.path);
	const runLabel = useRunLabels().get(openedWith.run.root);
	const row = run?.rows.find(({save}) => save.path === openedWith.save.path);
	const target = run && row ? targetOf(run, row) : openedWith;
	const {result: inspection, error} = useInspection(target.save, {tensors: true});
	const [tab, turn] = useCycle('tab', tabs);
	const search = useSearch({help: 'search the tensors', hint: 'search'});

	const searchKey: Binding = {
		...search.startKey,
		run(key) {
			turn(tabs.indexOf('Tensors') - tabs.indexOf(tab));
			search.startKey.run(key);
		},
	};
	const frame = {
		title: runLabel === undefined ? target.label : `${runLabel}/${target.label}`,
		frameKeys: search.isTyping ? [] : [tabKeys(tabs, turn), searchKey],
		header: (
			<>
				<Tabs names={tabs} selected={tab}/>
				{!row && <Paragraph style={styles.bad}>It is no longer in the run.</Paragraph>}
			</>
		),
	};

	if (tab === 'Overview') {
		return <OverviewTab frame={frame} target={target} inspection={inspection}/>;
	}

	if (!inspection) {
		return (
			<Page {...frame} keymap={search.keymap} editor={search.editor}>
				{error === undefined ? <Text dimColor>Reading the metadata…</Text> : <Paragraph>{error}</Paragraph>}
			</Page>
		);
	}

	return tab === 'Files'
		? <FilesTab frame={frame} target={target} inspection={inspection}/>
		: <TensorsTab frame={frame} target={target} inspection={inspection} search={search}/>;
}
