apiVersion: v2
name: offscript
description: Notices when a conversational agent stops following its procedure.
type: application
version: 0.3.0
appVersion: 0.3.0
