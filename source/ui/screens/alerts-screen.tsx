import {Text} from 'ink';
import type {ReactNode} from 'react';
import type {RunSnapshot} from '../../watch/snapshot.js';
import {Notes, Paragraph} from '../components/note.js';
import {TextPage} from '../components/page.js';
import {useSnapshot} from '../hooks/use-snapshot.js';
import type {Binding} from '../keymap.js';
import type {Store} from '../store.js';
import {styles} from '../theme.js';

// Of each run. A tensor that has died is dead in every later save.
const mostAnomalies = 10;

export function alertsKey(store: Store): Binding {
	return {
		keys: ['!'],
		help: 'every alert, in full',
		run() {
			store.open(<AlertsScreen/>);
		},
	};
}

function AlertsScreen(): ReactNode {
	const alerts = useSnapshot(snapshot => snapshot.alerts);
	const runs = useSnapshot(snapshot => snapshot.runs);
	const notes = runs.flatMap(({name, orderNote}) => orderNote === undefined ? [] : `${name}: ${orderNote}`);
	const anomalies = runs.flatMap(run => anomaliesOf(run, runs.length > 1 ? `${run.name}/` : ''));
	return (
		<TextPage title='alerts'>
			{alerts.length === 0 && <Text dimColor>There is no alert.</Text>}
			{alerts.map(({message}, index) => (
				<Paragraph key={index} bullet='▲' style={styles.bad}>{message}</Paragraph>
			))}
			<Notes variant='warning' messages={anomalies}/>
			<Notes variant='info' messages={notes}/>
		</TextPage>
	);
}

/** They raise no alert, but this page must not leave the impression that all is well. */
function anomaliesOf({rows}: RunSnapshot, prefix: string): string[] {
	const newest = rows.filter(({anomaly}) => anomaly !== undefined).slice(0, mostAnomalies);
	return newest.map(({save, anomaly}) => `${prefix}${save.name}: ${anomaly}`);
}
