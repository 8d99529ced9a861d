name: csv
project: gipl
entity: null
group: null
offline: false
