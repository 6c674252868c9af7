import type {ReactNode} from 'react';
import {historyCommand} from '../../../api/history.js';
import {jobArguments} from '../../../watch/jobs/arguments.js';
import {resultOf} from '../../../watch/jobs/child.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {JobProgress} from '../../components/job-status.js';
import {Page} from '../../components/page.js';
import {Tabs, tabKeys} from '../../components/tabs.js';
import {useCycle, useServices} from '../../context.js';
import {useOwnJob} from '../../hooks/loading.js';
import type {Binding} from '../../input/keymap.js';
import type {Store} from '../../store.js';
import {CurvesTab} from './curves.js';
import {FindingsSummary, FindingsTab} from './findings.js';
import {HeatMapPage} from './heat-map.js';

const tabs = ['Curves', 'Layers', 'Findings'] as const;

export function historyKey(store: Store, run: RunSnapshot | undefined): Binding {
	return {
		keys: ['h'],
		help: 'history: curves, layers, and when it went wrong',
		hint: 'history',
		disabled: run?.rows.length ? undefined : 'There is no checkpoint yet.',
		run() {
			store.open(<HistoryScreen run={run!}/>);
		},
	};
}

/** How a run has changed from save to save. Its job verifies the saves that have no statistics yet. */
function HistoryScreen({run}: {run: RunSnapshot}): ReactNode {
	const {watch} = useServices();
	const argv = jobArguments(historyCommand, {dir: run.root}, watch.options);
	const job = useOwnJob({kind: 'history', subject: run.name, argv, reads: []});
	const history = job && resultOf(job, historyCommand);
	const [tab, turn] = useCycle('tab', tabs);
	const header = <Tabs names={tabs} selected={tab} note={history && <FindingsSummary history={history}/>}/>;
	const frame = {title: `history of ${run.name}`, header, frameKeys: [tabKeys(tabs, turn)]};

	if (!history) {
		return <Page {...frame}><JobProgress job={job}/></Page>;
	}

	if (tab === 'Curves') {
		return <CurvesTab frame={frame} history={history}/>;
	}

	return tab === 'Layers'
		? <HeatMapPage frame={frame} history={history} rows={history.layers}/>
		: <FindingsTab frame={frame} history={history}/>;
}
