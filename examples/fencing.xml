<cib validate-with="pacemaker-3.7" crm_feature_set="3.16.1" admin_epoch="0" epoch="1" num_updates="0" have-quorum="1" dc-uuid="2">
  <configuration>
    <crm_config>
      <cluster_property_set id="cib-bootstrap-options">
        <nvpair id="strategy" name="placement-strategy" value="utilization"/>
        <nvpair id="probes" name="enable-startup-probes" value="false"/>
      </cluster_property_set>
    </crm_config>
    <nodes>
      <node id="1" uname="node1">
        <utilization id="node1-capacity"><nvpair id="node1-memory" name="memory" value="16"/></utilization>
      </node>
      <node id="2" uname="node2">
        <utilization id="node2-capacity"><nvpair id="node2-memory" name="memory" value="8"/></utilization>
      </node>
      <node id="3" uname="node3">
        <utilization id="node3-capacity"><nvpair id="node3-memory" name="memory" value="16"/></utilization>
      </node>
    </nodes>
    <resources>
      <primitive id="ipmi" class="stonith" type="fence_ipmilan"/>
      <primitive id="mail" class="ocf" provider="heartbeat" type="VirtualDomain">
        <meta_attributes id="mail-meta"><nvpair id="mail-migrate" name="allow-migrate" value="true"/></meta_attributes>
        <utilization id="mail-needs"><nvpair id="mail-memory" name="memory" value="12"/></utilization>
      </primitive>
      <primitive id="wiki" class="ocf" provider="heartbeat" type="VirtualDomain">
        <meta_attributes id="wiki-meta"><nvpair id="wiki-migrate" name="allow-migrate" value="true"/></meta_attributes>
        <utilization id="wiki-needs"><nvpair id="wiki-memory" name="memory" value="4"/></utilization>
      </primitive>
    </resources>
    <constraints>
      <rsc_location id="cli-ban-wiki-on-node3" rsc="wiki">
        <rule id="ban" score="-INFINITY" boolean-op="and">
          <expression id="ban-node" attribute="#uname" operation="eq" value="node3"/>
          <date_expression id="ban-end" operation="lt" end="2030-01-31 18:00:00Z"/>
        </rule>
      </rsc_location>
    </constraints>
  </configuration>
  <status>
    <node_state id="1" uname="node1" in_ccm="false" crmd="offline" join="down" expected="member">
      <lrm id="1"><lrm_resources><lrm_resource id="mail" class="ocf" provider="heartbeat" type="VirtualDomain">
        <lrm_rsc_op id="mail_last_0" operation="start" interval="0" call-id="1" rc-code="0" op-status="0" crm_feature_set="3.16.1"
                    transition-key="1:1:0:00000000-0000-0000-0000-000000000000" op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/>
      </lrm_resource></lrm_resources></lrm>
    </node_state>
    <node_state id="2" uname="node2" in_ccm="true" crmd="online" join="member" expected="member">
      <lrm id="2"><lrm_resources><lrm_resource id="ipmi" class="stonith" type="fence_ipmilan">
        <lrm_rsc_op id="ipmi_last_0" operation="start" interval="0" call-id="1" rc-code="0" op-status="0" crm_feature_set="3.16.1"
                    transition-key="1:1:0:00000000-0000-0000-0000-000000000000" op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/>
      </lrm_resource></lrm_resources></lrm>
    </node_state>
    <node_state id="3" uname="node3" in_ccm="true" crmd="online" join="member" expected="member">
      <lrm id="3"><lrm_resources><lrm_resource id="wiki" class="ocf" provider="heartbeat" type="VirtualDomain">
        <lrm_rsc_op id="wiki_last_0" operation="start" interval="0" call-id="1" rc-code="0" op-status="0" crm_feature_set="3.16.1"
                    transition-key="1:1:0:00000000-0000-0000-0000-000000000000" op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/>
      </lrm_resource></lrm_resources></lrm>
    </node_state>
  </status>
</cib>
